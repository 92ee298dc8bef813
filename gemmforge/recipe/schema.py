"""The keys of a recipe, as pydantic models. They check each value alone; `rules` checks them together."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    PlainValidator,
    ValidationError,
    model_validator,
)
from pydantic_core import CoreSchema, ErrorDetails, core_schema

from ..errors import RecipeError, quote
from ..words import key_hint
from . import spellings as s
from .spellings import Complaint
from .tree import NOTHING, Text, Tree, find, plain, refuse


class UnknownKey(Complaint):
    def __init__(self, key: str, choices: list[str]) -> None:
        hint = "Put a space after the colon." if ":" in key else key_hint(key, choices)
        super().__init__(f"unknown key {quote(key)}", hint)
        self.key = key


@dataclass(frozen=True, eq=False)
class Shorthand:
    """Marks a type that may also be written as one scalar, which `expand` turns into the full form."""

    expand: Callable[[str], object]
    form: dict[str, Any]  # the scalar's JSON Schema

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_before_validator_function(
            lambda value: self.expand(value) if isinstance(value, str) else value, handler(source)
        )

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"anyOf": [dict(self.form), handler(schema)]}


_DTYPE_ALONE = Shorthand(lambda text: {"dtype": text}, s.DTYPE.json_schema())
_OPERAND_DTYPE_ALONE = Shorthand(lambda text: {"dtype": text}, s.OPERAND_DTYPE.json_schema())
_ONE_LENGTH = Shorthand(lambda text: [text], s.INTEGER.json_schema())
_NO_ENTRIES = Shorthand(lambda text: {} if text in NOTHING else text, {"type": "null"})
_NO_ITEMS = Shorthand(lambda text: [] if text in NOTHING else text, {"type": "null"})


class Keys(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, value: object) -> object:
        """Runs before the fields are checked, since a misspelt key would also be reported as a missing one."""
        names = list(cls.model_fields)
        if not isinstance(value, dict):
            raise Complaint("expected a mapping here", f"Its keys are: {', '.join(names)}.")
        for key in value:
            if key not in names:
                raise UnknownKey(key, names)
        for name, field in cls.model_fields.items():
            if field.is_required() and name not in value:
                example = str((field.examples or ["..."])[0]).replace("'", "")
                raise Complaint(f'the key "{name}" is missing', f"Add it, as in `{name}: {example}`.")
        return value


def _required(description: str, example: object) -> Any:
    return Field(description=description, examples=[example])


class ScaleKeys(Keys):
    dtype: s.DtypeName = _required("The type of the scales.", "f32")
    block: list[s.BlockSide] = _required(
        "How many rows, and how much of K, share one scale. Each may be all.", [1, 128]
    )
    layout: s.ScaleLayoutName = Field("row", description="With swizzled, one-byte scales in tiles of 128 x 4.")


class OperandKeys(Keys):
    dtype: s.OperandDtypeName = _required("The type of the elements.", "bf16")
    scale: ScaleKeys | None = Field(None, description="Block scales. Adds the argument a_scale or b_scale.")
    zero: s.Zero = Field(False, description="For u4: subtract the argument b_zero, or this number, before scaling.")
    transform: s.TransformName = Field(
        "none", description="The operand is pre-tiled in this order, or its 4-bit codes are packed."
    )


class WeightKeys(OperandKeys):
    parts: list[s.Name] | None = Field(None, description="b is these 2 to 4 arguments, side by side along N.")


class InputKeys(Keys):
    shape: list[s.Dimension] = _required("Broadcasts by name, as [m, n/2]; or is a table, as [any, 64].", ["n"])
    dtype: s.DtypeName = _required("The type of the elements.", "bf16")
    default: s.Number = Field(None, description="The argument may be None, and then reads as this number.")
    layout: s.TensorLayoutName = Field("row", description="With col, M is the contiguous dimension.")


class NumberKeys(Keys):
    """A Python number."""

    dtype: s.NumberType = _required("float or int.", "float")
    default: s.Number = Field(None, description="The argument may be None, and then is this number.")


def _is_number_type(text: object) -> bool:
    return isinstance(text, str) and text.strip().lower() in ("float", "int")


def _read_input(value: object) -> InputKeys | NumberKeys:
    """`float` also spells f32, so only a missing shape beside a default tells a number's mapping from a tensor's."""
    if isinstance(value, str) and not _is_number_type(value):
        raise Complaint(
            f"an input is `float`, `int` or a mapping, not {quote(value)}",
            "Write float or int for a Python number, or {shape: [n], dtype: bf16} for a tensor.",
        )
    if isinstance(value, str):
        return NumberKeys.model_validate({"dtype": value})
    if isinstance(value, dict) and "shape" not in value and "default" in value and _is_number_type(value.get("dtype")):
        return NumberKeys.model_validate(value)
    return InputKeys.model_validate(value)


_AnyInput = Annotated[
    InputKeys | NumberKeys, PlainValidator(_read_input, json_schema_input_type=s.NumberType | InputKeys | NumberKeys)
]


class GroupKeys(Keys):
    axis: s.AxisName = _required("The axis along which the group's elements lie.", "n")
    size: s.GroupSizeOrAll = _required("2, 4, 8, 16, a multiple of 32, or all.", 128)
    order: s.OrderName = Field("interleaved", description="For split and join: members alternate, or lie in chunks.")
    within: s.GroupSize | None = Field(
        None, description="With chunked: the chunks lie inside each run of so many columns."
    )


class OutputKeys(Keys):
    dtype: s.DtypeName = _required("The type that the value is stored as.", "bf16")
    layout: s.OutputLayoutName = Field("row", description="With col, M is contiguous. swizzled is for one-byte scales.")
    scatter: s.Name | None = Field(None, description="An [m] integer input: row i is stored at INPUT[i].")


class SizeKeys(Keys):
    m: s.Count = _required("Rows. For ragged_m, of all experts together.", 4096)
    n: Annotated[list[s.Count], _ONE_LENGTH] = _required("Columns before any split, or a list of each part's.", 4096)
    k: Annotated[list[s.Count], _ONE_LENGTH] = _required(
        "The length of the sum, or a list of each term's. For ragged_k, of all experts together.", 4096
    )
    e: s.Count | None = Field(None, description="Batches or experts.")


_BACKWARD = "Derive gradients. With save, keep what they need; with recompute, repeat products instead."


class RecipeKeys(Keys):
    """A fused GEMM kernel for gemmforge."""

    format: s.Format = Field(1, description="The version of this format.")
    name: s.Name | None = Field(None, description="The function's name. The default is the file's stem.")
    doc: s.Prose = Field("", description="The function's docstring.")
    problem: s.ProblemName = Field("dense", description="One product, a batch, or one for each expert.")
    layout: s.LayoutName | None = Field(
        None, description="a is [M,K] (n) or [K,M] (t); b is [K,N] (n) or [N,K] (t). The default is nt."
    )
    a: Annotated[OperandKeys, _OPERAND_DTYPE_ALONE] = _required("The left operand.", "bf16")
    b: Annotated[WeightKeys, _OPERAND_DTYPE_ALONE] = _required("The right operand.", "bf16")
    acc: s.DtypeName | None = Field(None, description="The accumulator: f32; f16 for f16 operands; i32 for i8.")
    terms: s.Count = Field(1, description="With 2, acc is a @ b + a2 @ b2. With 3, a3 @ b3 is added too.")
    gather: s.Flag = Field(False, description="Row i of the problem is a[gather[i]].")
    scatter: s.Flag = Field(False, description="Row i is stored at scatter[i].")
    inputs: Annotated[dict[s.Name, _AnyInput], _NO_ENTRIES] = Field(
        {}, description="Further arguments, in order: float, int, or {shape, dtype}."
    )
    groups: Annotated[dict[s.Name, GroupKeys], _NO_ENTRIES] = Field(
        {}, description="Named groups, for reductions, split and join."
    )
    epilogue: s.Prose = Field("out = acc", description="Assignments in Python syntax. acc is the product.")
    outputs: dict[s.Name, Annotated[OutputKeys, _DTYPE_ALONE]] = _required(
        "The values to store, in order, each with its dtype.", {"out": "bf16"}
    )
    # Read by `wanted` and `matrix`, which need the position of each item.
    targets: Any = Field(None, description="A list of targets, or a mapping of each to its backends.")
    matrix: Any = Field(None, description="One recipe for each combination of values. $name stands for the value.")
    shapes: Annotated[list[SizeKeys], _NO_ITEMS] = Field([], description="Sizes to tune and benchmark on.")
    fast_math: s.Flag = Field(False, description="Allow approximate transcendental functions.")
    fast_accum: s.Flag = Field(
        False, description="Accumulate fp8 products in the tensor core, which is less precise than f32."
    )
    batch_invariant: s.Flag = Field(False, description="A row's results have the same bits in a batch of any size.")
    backward: s.BackwardName | None = Field(None, description=_BACKWARD)


class ChainKeys(Keys):
    """Calls of the recipes in its folder, as one function."""

    format: s.Format = Field(1, description="The version of this format.")
    name: s.Name | None = Field(None, description="The function's name. The default is the file's stem.")
    doc: s.Prose = Field("", description="The function's docstring.")
    arguments: list[s.Name] = _required("The function's arguments, in order.", ["x", "weight"])
    chain: s.Prose = _required("One call of a recipe on each line, in Python syntax.", "out = linear(x, weight, bias)")
    results: list[s.Name] = _required("The values that the function returns, in order.", ["out"])
    backward: s.BackwardName | None = Field(None, description=_BACKWARD)
    matrix: Any = Field(None, description="One chain for each combination of values. $name stands for the value.")
    shapes: Annotated[list[SizeKeys], _NO_ITEMS] = Field([], description="Sizes of the first product, to benchmark on.")


_Keys = TypeVar("_Keys", bound=Keys)


def validate(tree: Tree, model: type[_Keys]) -> _Keys:
    """Raises the fault that comes first in the file."""
    try:
        return model.model_validate(plain(tree))
    except ValidationError as error:
        faults = [_locate(tree, details) for details in error.errors(include_url=False)]
        raise min(faults, key=lambda fault: (fault.position.line, fault.position.column)) from None


def _locate(tree: Tree, details: ErrorDetails) -> RecipeError:
    path, complaint = details["loc"], details.get("ctx", {}).get("error")
    if isinstance(complaint, UnknownKey):
        return RecipeError(find(tree, (*path, complaint.key))[0], complaint.problem, complaint.hint)
    if not isinstance(complaint, Complaint):
        wanted = "a list" if details["type"] == "list_type" else "a mapping"
        example = _EXAMPLES.get(str(path[-1]), "...")
        complaint = Complaint(f"{path[-1]} must be {wanted}", f"Write it as in `{path[-1]}: {example}`.")
    key, value = find(tree, path)
    if path[-1:] == ("[key]",):
        return RecipeError(key, complaint.problem, complaint.hint)
    if isinstance(value, Text) and "$" in value.value:
        return refuse(tree, path, complaint.problem, "$name stands for a value only where `matrix` declares that name.")
    return refuse(tree, path, complaint.problem, complaint.hint)


_EXAMPLES = {
    "inputs": "{bias: {shape: [n], dtype: bf16}}",
    "groups": "{block: {axis: n, size: 128}}",
    "arguments": "[x, weight]",
    "results": "[out]",
    "outputs": "{out: bf16}",
    "shapes": "[{m: 4096, n: 4096, k: 4096}]",
    "shape": "[m, n]",
    "block": "[1, 128]",
    "parts": "[wq, wk, wv]",
    "n": "[4096, 1024, 1024]",
    "k": "[4096, 16]",
}
