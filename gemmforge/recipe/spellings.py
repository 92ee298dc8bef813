"""The scalars of a recipe: how each is read from text, and how it is described to editors."""

import keyword
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import CoreSchema, core_schema

from ..dtypes import DTYPES, OPERAND_DTYPES, Dtype, find_dtype
from ..epilogue.ir import ALL
from ..epilogue.shapes import MAX_GROUP
from ..errors import quote, suggest
from ..runtime.shapes import WHOLE
from ..targets import BACKENDS, TARGETS, Target, find_target
from ..words import dtype_hint, target_hint

KeyPath = Sequence[str | int]

MAX_NAME = 100
MAX_INTEGER = 2**31 - 1
ZERO_POINTS = range(2, 15)

_NUMBER = r"\+?[0-9][0-9_]{0,30}(\.[0-9]{0,30})?([eE]\+?[0-9]{1,2})?"
_SIGNED_NUMBER = r"[-+]?(([0-9][0-9_]{0,60}(\.[0-9]{0,60})?|\.[0-9]{1,60})([eE][-+]?[0-9]{1,2})?|\.?inf)"
_MATRIX_VALUE = {"type": "string", "pattern": r"\$"}


class Complaint(ValueError):
    """A fault in one value. The caller adds the position."""

    def __init__(self, problem: str, hint: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.hint = hint


class BrokenRule(Complaint):
    """A fault in the value at `path`, such as ("b", "scale", "dtype"), or with `at_key`, in the last key itself."""

    def __init__(self, path: KeyPath, problem: str, hint: str, *, at_key: bool = False) -> None:
        super().__init__(problem, hint)
        self.path = path
        self.at_key = at_key


@dataclass(frozen=True, eq=False)
class Spelled:
    """Marks a type as read from text by `read`. `forms` are its JSON Schemas, any of which may match."""

    noun: str
    read: Callable[[str], Any]
    forms: tuple[dict[str, Any], ...]

    def validate(self, value: object) -> Any:
        if not isinstance(value, str):
            found = "a list" if isinstance(value, list) else "a mapping"
            raise Complaint(
                f"expected {self.noun}, not {found}", "Write one value. Quote text that starts with [ or {."
            )
        return self.read(value)

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self.validate)

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return self.json_schema()

    def json_schema(self) -> dict[str, Any]:
        return {"anyOf": [*map(dict, self.forms), dict(_MATRIX_VALUE)]}


def _any_case(spellings: Iterable[str], prefix: str = "") -> dict[str, Any]:
    """JSON Schema's patterns have no flag for letter case."""

    def both_cases(word: str) -> str:
        return "".join(f"[{char}{char.upper()}]" if char.isalpha() else re.escape(char) for char in word)

    optional = f"({both_cases(prefix)})?" if prefix else ""
    return {"type": "string", "pattern": f"^{optional}({'|'.join(map(both_cases, spellings))})$"}


def _unknown(noun: str, text: str, choices: Iterable[str], hint: str = "") -> Complaint:
    if not text.strip():
        return Complaint(f"the {noun} is missing", suggest("", choices))
    return Complaint(f"unknown {noun} {quote(text)}", hint or suggest(text, choices))


def _choice(noun: str, usual: Iterable[str], others: Mapping[str, str] | None = None) -> Spelled:
    names = list(usual)
    spellings = {name: name for name in names} | dict(others or {})

    def read(text: str) -> str:
        if name := spellings.get(text.strip().lower()):
            return name
        raise _unknown(noun, text, names)

    numbers = [int(spelling) for spelling in spellings if spelling.isdigit()]
    return Spelled(f"one {noun}", read, ({"enum": [*names, *numbers]}, _any_case(spellings)))


_TARGET_SPELLINGS = dict.fromkeys(
    spelling for name in TARGETS for short in (name, name.rstrip("a")) for spelling in (short, short.replace("_", ""))
)


def _dtype(among: Mapping[str, Dtype]) -> Spelled:
    def read(text: str) -> Dtype:
        if dtype := find_dtype(text, among):
            return dtype
        if text.strip().lower() in ("fp8", "f8", "float8"):
            raise Complaint(f"{quote(text)} could be either fp8 format", "Write e4m3 or e5m2.")
        raise _unknown("dtype", text, among, dtype_hint(text))

    spellings = [spelling for dtype in among.values() for spelling in (dtype.name, *dtype.aliases)]
    return Spelled("a dtype", read, ({"enum": list(among)}, _any_case(spellings, "torch.")))


def _target(text: str) -> Target:
    if target := find_target(text):
        return target
    raise _unknown("target", text, TARGETS, target_hint(text))


def _integer(text: str) -> int:
    number = float(text.replace("_", "")) if re.fullmatch(_NUMBER, text.strip()) else 0.0
    if not (number.is_integer() and 1 <= number <= MAX_INTEGER):
        raise Complaint(f"{quote(text)} is not a whole number from 1 to {MAX_INTEGER}", "Write one such as 128.")
    return int(number)


def _number(text: str) -> int | float:
    """A whole number stays exact. As in YAML, infinity may be written .inf."""
    text = text.strip().lower()
    if text in ("true", "false"):
        return int(text == "true")
    if not re.fullmatch(_SIGNED_NUMBER, text):
        raise Complaint(f"{quote(text)} is not a number", "Write one such as 0, -1, 1e-6 or -inf.")
    digits = text.replace("_", "").replace(".inf", "inf")
    return int(digits) if digits.lstrip("+-").isdigit() else float(digits)


def read_group_size(text: str) -> int:
    size = _integer(text)
    if size > MAX_GROUP:
        raise Complaint(f"a group cannot have {size} elements", f"Use at most {MAX_GROUP}.")
    if size in (2, 4, 8, 16) or size % 32 == 0:
        return size
    below = size // 32 * 32 or 2 ** (size.bit_length() - 1)
    nearest = "2" if size == 1 else f"{below} or {below + min(below, 32)}"
    raise Complaint(f"a group's size is 2, 4, 8, 16 or a multiple of 32, not {size}", f"Use {nearest}.")


def _size_or_all(text: str) -> int:
    return ALL if text.strip().lower() == "all" else read_group_size(text)


def _format(text: str) -> int:
    if _integer(text) != 1:
        raise Complaint(f"this gemmforge reads format 1, not {text}", "Upgrade gemmforge, or write format: 1.")
    return 1


_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def _flag(text: str) -> bool:
    if (flag := _FLAGS.get(text.strip().lower())) is None:
        raise Complaint(f"{quote(text)} is neither true nor false", "Write true or false.")
    return flag


def _zero(text: str) -> bool | int:
    """1 has always been a spelling of true."""
    if (flag := _FLAGS.get(text.strip().lower())) is not None:
        return flag
    if text.strip() not in map(str, ZERO_POINTS):
        raise Complaint(f"{quote(text)} is neither true, false nor a zero point from 2 to 14", "Write true or 8.")
    return int(text)


def _block_side(text: str) -> int:
    return WHOLE if text.strip().lower() == "all" else min(_integer(text), WHOLE)


def read_name(text: str) -> str:
    name = unicodedata.normalize("NFKC", text[: MAX_NAME + 1])  # as Python reads the names in an epilogue
    if max(len(text), len(name)) > MAX_NAME:
        raise Complaint(f"the name {quote(text)} is too long", f"Use at most {MAX_NAME} characters.")
    if keyword.iskeyword(name) or name == "__debug__":
        raise Complaint(f"{quote(name)} is reserved in Python", f'Choose another name, such as "{name}_".')
    if not name.isidentifier():
        raise Complaint(
            f"the name {quote(text)} is not a Python identifier",
            "Use letters, digits and underscores, and start with a letter.",
        )
    return name


_QUOTED_NUMBER = {"type": "string", "pattern": f"^{_NUMBER}$"}
# An editor may read the names `no` and `on` as booleans.
_NAME = ({"type": "string", "pattern": r"^[^\x00-@\[-^`{-\x7f][^\x00-/:-@\[-^`{-\x7f]*$"}, {"type": "boolean"})
_GROUP_SIZES = ({"enum": [2, 4, 8, 16]}, {"type": "integer", "multipleOf": 32, "minimum": 32}, _QUOTED_NUMBER)
_TRANSFORMS = ("none", "inter_warp", "intra_warp", "ldmatrix")

DTYPE, OPERAND_DTYPE = _dtype(DTYPES), _dtype(OPERAND_DTYPES)
TARGET = Spelled("a target", _target, ({"enum": list(TARGETS)}, _any_case(_TARGET_SPELLINGS)))
BACKEND = _choice("backend", BACKENDS, {"cute": "cutedsl", "cute_dsl": "cutedsl", "cute-dsl": "cutedsl"})
INTEGER = Spelled("a number", _integer, ({"type": "integer", "minimum": 1}, _QUOTED_NUMBER))

Prose = Annotated[str, Spelled("text", str, ({"type": ["string", "number", "boolean", "null"]},))]
Name = Annotated[str, Spelled("a name", read_name, _NAME)]
Flag = Annotated[bool, Spelled("true or false", _flag, ({"enum": [True, False, 1, 0]}, _any_case(_FLAGS)))]
Count = Annotated[int, INTEGER]
BlockSide = Annotated[int, Spelled("a number", _block_side, (*INTEGER.forms, {"enum": ["all"]}, _any_case(["all"])))]
Zero = Annotated[
    Any,
    Spelled(
        "true, false or a number",
        _zero,
        ({"enum": [True, False, 1, 0, *ZERO_POINTS]}, _any_case([*_FLAGS, *map(str, ZERO_POINTS)])),
    ),
]
Number = Annotated[
    Any,
    Spelled(
        "a number", _number, ({"type": ["number", "boolean"]}, {"pattern": f"^{_SIGNED_NUMBER}$", "type": "string"})
    ),
]
GroupSize = Annotated[int, Spelled("a number", read_group_size, _GROUP_SIZES)]
GroupSizeOrAll = Annotated[
    int, Spelled("a number", _size_or_all, (*_GROUP_SIZES, {"enum": ["all"]}, _any_case(["all"])))
]
Format = Annotated[int, Spelled("a number", _format, ({"enum": [1, "1"]},))]
DtypeName = Annotated[Dtype, DTYPE]
OperandDtypeName = Annotated[Dtype, OPERAND_DTYPE]
Dimension = Annotated[
    str, Spelled("a dimension", str, ({"enum": ["m", "n", "e", "any"]}, {"type": ["string", "integer"]}))
]
LayoutName = Annotated[Any, _choice("layout", ("nt", "nn", "tn", "tt"))]
ProblemName = Annotated[Any, _choice("problem", ("dense", "batched", "ragged_m", "ragged_k"))]
BackwardName = Annotated[Any, _choice("backward", ("save", "recompute"))]
AxisName = Annotated[Any, _choice("axis", ("m", "n"), {"0": "m", "1": "n"})]
OrderName = Annotated[Any, _choice("order", ("interleaved", "chunked"))]
NumberType = Annotated[Any, _choice("type of number", ("float", "int"))]
TensorLayoutName = Annotated[Any, _choice("layout", ("row", "col"), {"column": "col"})]
OutputLayoutName = Annotated[Any, _choice("layout", ("row", "col", "swizzled"), {"column": "col"})]
ScaleLayoutName = Annotated[Any, _choice("layout", ("row", "swizzled"))]
TransformName = Annotated[
    Any, _choice("transform", (*_TRANSFORMS, "packed"), {str(i): name for i, name in enumerate(_TRANSFORMS)})
]
