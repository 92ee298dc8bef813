"""The rules on a recipe's keys, whether it comes from YAML or from a program. Each raises `BrokenRule`."""

from collections.abc import Sequence
from dataclasses import replace

from ..dtypes import I32, I64
from ..epilogue.ir import Extent, Program, Shape
from ..epilogue.rules import broken_rule, width_step
from ..errors import quote, suggest
from ..runtime.integers import round_up
from .inputs import check_default, check_input_shape
from .model import Layout, Output, Problem, Recipe, Size
from .operands import check_operands
from .spellings import BrokenRule, Complaint

_DEFAULT_SHAPES = {
    "dense": (Size(4096, 4096, 4096), Size(512, 4096, 4096), Size(16, 4096, 4096)),
    "batched": (Size(2048, 2048, 2048, 16),),
    "ragged_m": (Size(8192, 2048, 2048, 8),),
    "ragged_k": (Size(2048, 2048, 8192, 8),),
}


def default_layout(problem: Problem) -> Layout:
    return "tn" if problem == "ragged_k" else "nt"


def check_name(name: str) -> None:
    if name.startswith("_"):
        raise BrokenRule(("name",), f"{quote(name)} would be private to its wheel", "Start the name with a letter.")


def check_declarations(recipe: Recipe) -> None:
    """Everything that the epilogue relies on. It reads neither `program` nor `shapes`, so it can come before them."""
    _check_indexed_rows(recipe)
    check_operands(recipe)
    _check_groups(recipe)
    _check_inputs(recipe)
    _check_outputs(recipe)


def with_shapes(recipe: Recipe, sizes: Sequence[Size]) -> Recipe:
    """The recipe with these sizes to tune on, once they are checked, or with default ones if there are none."""
    multiples = recipe.program.multiples
    step = width_step(multiples)
    for index, size in enumerate(sizes):
        path = ("shapes", index)
        if recipe.problem == "dense" and size.e > 1:
            raise BrokenRule((*path, "e"), "a dense problem has no e", "Remove it, or set `problem`.")
        if rule := broken_rule(multiples, size.n):
            raise BrokenRule((*path, "n"), f"n cannot be {size.n}: {rule.reason}", f"Use {round_up(size.n, step)}.")
        for rows, operand in (("m", recipe.a), ("n", recipe.b)):
            tile = {rows: 16, "k": 256 // operand.dtype.bits} if operand.transform != "none" else {}
            for key, length in tile.items():
                if (value := getattr(size, key)) % length:
                    problem = f"{key} cannot be {value}: a pre-tiled operand needs a multiple of {length}"
                    raise BrokenRule((*path, key), problem, f"Use {round_up(value, length)}.")
    defaults = (replace(size, n=round_up(size.n, step)) for size in _DEFAULT_SHAPES[recipe.problem])
    return replace(recipe, shapes=tuple(dict.fromkeys(sizes or defaults)))


def _check_indexed_rows(recipe: Recipe) -> None:
    for key in ("gather", "scatter"):
        if getattr(recipe, key) and recipe.problem not in ("dense", "ragged_m"):
            problem = f"{key} works with dense and ragged_m, not with {recipe.problem}"
            raise BrokenRule((key,), problem, f"Remove {key}, or change `problem`.")


def _check_groups(recipe: Recipe) -> None:
    for group in recipe.groups:
        if (group.chunked or group.run > 1) and (group.axis != "n" or group.size > 4):
            raise BrokenRule(
                ("groups", group.name, "order"),
                "an order is for split and join, which take a group of 2 or 4 along n",
                "Remove it. A reduction always covers adjacent elements.",
            )
        if group.axis == "m" and (recipe.scatter or recipe.problem == "ragged_m"):
            cause = "scatter, which stores rows apart" if recipe.scatter else "ragged_m, where it would mix experts"
            raise BrokenRule(
                ("groups", group.name, "axis"),
                f"a group along m cannot be used with {cause}",
                "Store the full value, and reduce it afterwards.",
            )


def _check_inputs(recipe: Recipe) -> None:
    optional = {"a_scale": recipe.a.scale, "b_scale": recipe.b.scale, "b_zero": recipe.b.zero}
    taken = {"a", "b", "acc", "out", "offsets", "gather", "scatter", *(name for name in optional if optional[name])}
    for item in recipe.inputs:
        name, path = item.name, ("inputs", item.name)
        if name in taken:
            owner = "the product" if name == "acc" else "another argument"
            problem = f"an input cannot be named {quote(name)}: that is {owner}"
            raise BrokenRule(path, problem, f'Choose another name, such as "{name}_in".', at_key=True)
        if item.dtype and item.dtype.bits == 4:
            problem = f"an input cannot be {item.dtype}, which is packed two to a byte"
            raise BrokenRule((*path, "dtype"), problem, "Use a dtype of 8 bits or more.")
        try:
            check_input_shape(item, recipe.groups, recipe.problem)
        except Complaint as complaint:
            raise BrokenRule((*path, "shape"), complaint.problem, complaint.hint) from None
        try:
            check_default(item)
        except Complaint as complaint:
            raise BrokenRule((*path, "default"), complaint.problem, complaint.hint) from None
        if item.column_major and not (item.shape.rows and item.shape.cols):
            problem = "only an input with both m and n has a layout"
            raise BrokenRule((*path, "layout"), problem, "Remove the layout.")


def _check_outputs(recipe: Recipe) -> None:
    if not recipe.outputs:
        raise BrokenRule(("outputs",), "the recipe has no output", "Name one, as in `outputs: {out: bf16}`.")
    for output in recipe.outputs:
        if output.dtype.bits == 4 and output.column_major:
            problem = f"{output.dtype} is packed along N, so N must be contiguous"
            raise BrokenRule(("outputs", output.name, "layout"), problem, "Remove the layout.")
        if output.scatter:
            _check_row_list(recipe, output)


def _check_row_list(recipe: Recipe, output: Output) -> None:
    path, name, names = ("outputs", output.name, "scatter"), output.scatter, [item.name for item in recipe.inputs]
    declare = "Name an input such as `slot: {shape: [m], dtype: i64}`."
    if name not in names:
        raise BrokenRule(path, f"there is no input {quote(name)}", f"{declare} {suggest(name, names)}".strip())
    item = recipe.input(name)
    if item.dtype not in (I32, I64) or item.shape != Shape(rows=Extent()):
        raise BrokenRule(path, f"{quote(name)} does not hold an i32 or i64 for each row", declare)
    if item.default is not None:
        problem = f"{quote(name)} has a default, which would send every row to one place"
        raise BrokenRule(path, problem, "Remove the default. To store no row, pass indices of -1.")


def with_program(recipe: Recipe, program: Program) -> Recipe:
    """The recipe with this epilogue, once its results suit the outputs."""
    for output in recipe.outputs:
        if output.scatter and program.results[output.name].shape.rows != Extent():
            problem = f"{quote(output.name)} is reduced along m, so {quote(output.scatter)} does not list its rows"
            raise BrokenRule(
                ("outputs", output.name, "scatter"), problem, "Store it in place, and index it afterwards."
            )
    return replace(recipe, program=program)
