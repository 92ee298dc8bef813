"""The rules on a recipe's keys, whether it comes from YAML or from a program. Each raises `BrokenRule`."""

from collections.abc import Iterator
from dataclasses import replace

from ..dtypes import E8M0, I32, I64
from ..epilogue.ir import Extent, Program, Shape
from ..epilogue.totals import is_full, tile_values
from ..errors import quote, suggest
from .inputs import check_default, check_input_shape
from .model import Layout, Output, Problem, Recipe
from .operands import check_operands
from .spellings import BrokenRule, Complaint

_RESERVED = ("acc", "out", "offsets", "gather", "scatter")


def default_layout(problem: Problem) -> Layout:
    return "tn" if problem == "ragged_k" else "nt"


def check_name(name: str) -> None:
    if name.startswith("_"):
        raise BrokenRule(("name",), f"{quote(name)} would be private to its wheel", "Start the name with a letter.")


def check_declarations(recipe: Recipe) -> None:
    """Everything that the epilogue relies on. It reads neither `program` nor `shapes`, so it can come before them."""
    _check_indexed_rows(recipe)
    check_operands(recipe)
    _check_terms(recipe)
    _check_parts(recipe)
    _check_groups(recipe)
    _check_inputs(recipe)
    _check_outputs(recipe)
    if recipe.backward and (obstacle := obstacle_to_gradients(recipe)):
        hint = "Remove the key. To train with it, pair it with backward recipes by hand."
        raise BrokenRule(("backward",), f"gradients cannot be derived for {obstacle}", hint)


def obstacle_to_gradients(recipe: Recipe) -> str:
    obstacles = {
        "operands that are quantised or pre-tiled, or tf32": not (recipe.a.plain and recipe.b.plain),
        "ragged_k": recipe.problem == "ragged_k",
        "an output that an input scatters, since that needs `out=`": recipe.row_lists,
        "an output that is swizzled or e8m0": any(each.swizzled or each.dtype is E8M0 for each in recipe.outputs),
    }
    return next((obstacle for obstacle, present in obstacles.items() if present), "")


def _check_terms(recipe: Recipe) -> None:
    if recipe.terms > 3:
        raise BrokenRule(("terms",), f"a recipe has 1 to 3 terms, not {recipe.terms}", "Concatenate some along K.")
    obstacles = {
        "operands that are quantised or pre-tiled, or tf32": not (recipe.a.plain and recipe.b.plain),
        "gather": recipe.gather,
        "ragged_k, whose offsets divide one K": recipe.problem == "ragged_k",
    }
    for obstacle in (obstacle for obstacle, present in obstacles.items() if present and recipe.terms > 1):
        hint = "Pass the further product as an [m, n] input, and add it to acc."
        raise BrokenRule(("terms",), f"several terms cannot be used with {obstacle}", hint)


def _check_parts(recipe: Recipe) -> None:
    parts, path = recipe.b.parts, ("b", "parts")
    if recipe.a.parts:
        raise BrokenRule(("a", "parts"), "only b can have parts", "Remove them.")
    if parts and not 2 <= len(parts) <= 4:
        raise BrokenRule(path, f"b has 2 to 4 parts, not {len(parts)}", "Concatenate some of them, or remove the key.")
    arguments = [*_RESERVED, *_operand_arguments(recipe)]
    for at, name in enumerate(parts):
        if name.lower() in ("m", "n", "e", "any"):
            raise BrokenRule((*path, at), f"{quote(name)} means something else in a shape", f'Use "w{name}".')
        if any(arguments.count(name + suffix) > 1 for suffix in ("", "_scale", "_zero")) or name == "b":
            raise BrokenRule((*path, at), f"the name {quote(name)} is taken", "Give each argument its own name.")


def _operand_arguments(recipe: Recipe) -> Iterator[str]:
    for side, operand in (("a", recipe.a), ("b", recipe.b)):
        suffixes = ["", *["_scale"] * bool(operand.scale), *["_zero"] * operand.zero]
        yield from (name + suffix for name in recipe.tensors(side) for suffix in suffixes)
        yield from recipe.further(side)


def _check_indexed_rows(recipe: Recipe) -> None:
    for key in ("gather", "scatter"):
        if getattr(recipe, key) and recipe.problem not in ("dense", "ragged_m"):
            problem = f"{key} works with dense and ragged_m, not with {recipe.problem}"
            raise BrokenRule((key,), problem, f"Remove {key}, or change `problem`.")


def _check_groups(recipe: Recipe) -> None:
    for group in recipe.groups:
        if (group.chunked or group.run > 1) and (group.axis != "n" or group.size not in (2, 4)):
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
    taken = {"b", *_RESERVED, *_operand_arguments(recipe)}
    for item in recipe.inputs:
        name, path = item.name, ("inputs", item.name)
        if name in taken:
            owner = "the product" if name == "acc" else "another argument"
            problem = f"an input cannot be named {quote(name)}: that is {owner}"
            raise BrokenRule(path, problem, f'Choose another name, such as "{name}_in".', at_key=True)
        if item.dtype and item.dtype.bits == 4:
            problem = f"an input cannot be {item.dtype}, which is packed two to a byte"
            raise BrokenRule((*path, "dtype"), problem, "Use a dtype of 8 bits or more.")
        if item.shape.cols and item.shape.cols.part not in ("", *recipe.b.parts):
            raise BrokenRule((*path, "shape"), f"b has no part {quote(item.shape.cols.part)}", "Declare it under b.")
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
        if output.swizzled and (output.dtype.bits != 8 or recipe.scatters(output)):
            problem = "only an output of one-byte elements, whose rows are not scattered, can be swizzled"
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
    if not tile_values(program.results):
        raise BrokenRule(("outputs",), "no output depends on a value with both axes", "Use acc.")
    for output in recipe.outputs:
        laid_out = output.column_major or output.swizzled
        if not is_full(program.results[output.name]) and (laid_out or output.dtype.bits == 4):
            key, what = ("layout", "a layout") if laid_out else ("dtype", "4 bits")
            problem = f"{quote(output.name)} lacks an axis, so it cannot have {what}"
            raise BrokenRule(("outputs", output.name, key), problem, "Write only a dtype of 8 bits or more.")
        if output.scatter and program.results[output.name].shape.rows != Extent():
            problem = f"{quote(output.name)} is reduced along m, so {quote(output.scatter)} does not list its rows"
            raise BrokenRule(
                ("outputs", output.name, "scatter"), problem, "Store it in place, and index it afterwards."
            )
    return replace(recipe, program=program)
