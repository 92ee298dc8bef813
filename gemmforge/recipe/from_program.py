"""Makes a `Recipe` from an `ir.Program` that was built in Python, under the same rules as one from YAML."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import get_args

from ..dtypes import Dtype
from ..epilogue.ir import Axis, Group, Input, Program
from ..errors import Position, RecipeError, quote, suggest
from .model import Layout, Operand, Output, Problem, Recipe, Size, Transform, Wanted
from .operands import accumulators
from .rebuild import rebuild_program
from .rules import check_declarations, check_name, default_layout, with_program
from .sizes import with_shapes
from .spellings import INTEGER, BrokenRule, Complaint, KeyPath, read_group_size, read_name
from .wanted import read_wanted


def recipe_from_program(
    name: str,
    program: Program,
    *,
    position: Position,
    a: Operand,
    b: Operand,
    outputs: Sequence[Output],
    inputs: Sequence[Input] = (),
    groups: Sequence[Group] = (),
    problem: Problem = "dense",
    layout: Layout | None = None,
    acc: Dtype | None = None,
    terms: int = 1,
    gather: bool = False,
    scatter: bool = False,
    fast_math: bool = False,
    fast_accum: bool = False,
    batch_invariant: bool = False,
    wanted: Sequence[Wanted] = (),
    shapes: Sequence[Size] = (),
    doc: str = "",
    epilogue: str = "",
    tuning_folder: Path | None = None,
) -> Recipe:
    """The arguments mean what the YAML keys do, and have the same defaults. A fault is a RecipeError.

    `position` is where the recipe came from, such as the line of another recipe that it is derived from. An error about
    a key points there, and one about a node points at the node. `epilogue` is never parsed: it is only shown to people.
    """
    recipe = Recipe(
        name=name,
        doc=doc.strip(),
        layout=layout or default_layout(problem),
        a=a,
        b=b,
        acc=acc or accumulators(a, b)[0],
        problem=problem,
        terms=terms,
        gather=gather,
        scatter=scatter,
        inputs=tuple(inputs),
        groups=tuple(groups),
        epilogue=epilogue.strip(),
        program=program,
        outputs=tuple(outputs),
        wanted=tuple(wanted) or read_wanted(None, position),
        shapes=tuple(shapes),
        fast_math=fast_math,
        fast_accum=fast_accum,
        batch_invariant=batch_invariant,
        positions={"": position},
        file_name=PurePath(position.file).name,
        tuning_folder=tuning_folder,
    )
    try:
        _check_scalars(recipe)
        check_name(name)
        check_declarations(recipe)
        return with_shapes(with_program(recipe, rebuild_program(recipe)), shapes)
    except BrokenRule as broken:
        # No file shows the key or the recipe, so the message names them.
        place = f"at {quote('.'.join(map(str, broken.path)))} in the recipe {quote(name)}"
        raise RecipeError(position, f"{broken.problem} ({place})", broken.hint) from None
    except RecipeError as error:
        raise RecipeError(error.position, f"{error.problem} (in the recipe {quote(name)})", error.hint) from None


def _check_scalars(recipe: Recipe) -> None:
    """What the schema checks in YAML: each name, number and choice by itself."""
    for path, read, value in _scalars(recipe):
        try:
            if (normal := read(str(value))) != value:
                raise Complaint(f"{value!a} is read as {normal!a}", "Write it that way.")
        except Complaint as complaint:
            raise BrokenRule(path, complaint.problem, complaint.hint) from None
    for section in ("inputs", "groups", "outputs"):
        names = [item.name for item in getattr(recipe, section)]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise BrokenRule((section,), f"the name {quote(twice)} is given twice", "Rename or remove one of them.")


def _scalars(recipe: Recipe) -> Iterator[tuple[KeyPath, Callable[[str], object], object]]:
    """Each value, with its key and the function that reads it from text."""
    yield ("name",), read_name, recipe.name
    yield ("problem",), _one_of(Problem), recipe.problem
    yield ("terms",), INTEGER.read, recipe.terms
    yield ("layout",), _one_of(Layout), recipe.layout
    for side, operand in (("a", recipe.a), ("b", recipe.b)):
        yield (side, "transform"), _one_of(Transform), operand.transform
        yield from (((side, "parts"), read_name, name) for name in operand.parts)
        for length in operand.scale.block if operand.scale else ():
            yield (side, "scale", "block"), INTEGER.read, length
    for group in recipe.groups:
        yield ("groups",), read_name, group.name
        yield ("groups", group.name, "axis"), _one_of(Axis), group.axis
        if not group.whole:
            yield ("groups", group.name, "size"), read_group_size, group.size
            yield ("groups", group.name, "within"), read_group_size, group.size * group.run
    for item in recipe.inputs:
        yield ("inputs",), read_name, item.name
        yield from ((("inputs", item.name, "shape"), INTEGER.read, size) for size in item.table if size is not None)
    yield from ((("outputs",), read_name, output.name) for output in recipe.outputs)
    yield from ((("program", "names"), read_name, name) for name in recipe.program.names.values())
    for index, size in enumerate(recipe.shapes):
        yield from ((("shapes", index, axis), INTEGER.read, getattr(size, axis)) for axis in "mnke")
        yield from ((("shapes", index, "n"), INTEGER.read, width) for width in size.widths)
        yield from ((("shapes", index, "k"), INTEGER.read, depth) for depth in size.further)


def _one_of(literal: object) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text not in get_args(literal):
            raise Complaint(f"unknown value {quote(text)}", suggest(text, get_args(literal)))
        return text

    return read
