"""Makes a `Recipe` from a YAML tree, and points each error at the place in the file that caused it."""

import contextlib
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from ..epilogue.ir import Group, Input, Program
from ..epilogue.parse import parse_epilogue
from ..epilogue.source import EpilogueSource
from ..errors import Position, RecipeError
from .inputs import read_input
from .model import Operand, Output, Problem, Recipe, Scale, Size, Transform
from .operands import accumulators
from .rules import check_declarations, check_name, default_layout, with_program
from .schema import GroupKeys, OperandKeys, RecipeKeys, SizeKeys, WeightKeys, validate
from .sizes import with_shapes
from .spellings import BrokenRule, Complaint, read_name
from .tree import Entries, Text, Tree, find, key_positions, refuse
from .wanted import read_wanted


def recipe_from_tree(tree: Tree, text: str, tuning_folder: Path | None) -> tuple[Recipe, int]:
    """The recipe, and how many tokens its epilogue has."""
    assert isinstance(tree, Entries)
    keys = validate(tree, RecipeKeys)
    _check_spellings(keys, tree)
    with located(tree):
        recipe = _declared(keys, tree, text, tuning_folder)
        check_declarations(recipe)
        source = _source(keys, tree)
        stored = {output.name: (output.dtype, find(tree, ("outputs", output.name))[0]) for output in recipe.outputs}
        program = parse_epilogue(source, recipe.acc.kind, recipe.inputs, recipe.groups, stored, recipe.b.parts)
        return with_shapes(with_program(recipe, program), read_sizes(keys.shapes, keys.problem, tree)), source.tokens


@contextlib.contextmanager
def located(tree: Tree) -> Iterator[None]:
    """Turns a broken rule into an error at its place in the file."""
    try:
        yield
    except BrokenRule as broken:
        if broken.at_key:
            raise RecipeError(find(tree, broken.path)[0], broken.problem, broken.hint) from None
        raise refuse(tree, broken.path, broken.problem, broken.hint) from None


def _declared(keys: RecipeKeys, tree: Entries, text: str, tuning_folder: Path | None) -> Recipe:
    """Unchecked, and with no program or sizes yet: the epilogue can be parsed only against sound declarations."""
    start = Position(tree.position.file)
    a, b = _operand("a", keys.a, tree), _operand("b", keys.b, tree)
    groups = tuple(_group(name, group) for name, group in keys.groups.items())
    return Recipe(
        name=name_of(keys.name, tree),
        doc=keys.doc.strip(),
        layout=keys.layout or default_layout(keys.problem),
        a=a,
        b=b,
        acc=keys.acc or accumulators(a, b)[0],
        problem=keys.problem,
        gather=keys.gather,
        scatter=keys.scatter,
        inputs=_inputs(keys, groups, tree),
        groups=groups,
        epilogue=keys.epilogue.strip(),
        program=Program({}, {}),
        outputs=tuple(
            Output(name, each.dtype, each.layout == "col", each.scatter or "", each.layout == "swizzled")
            for name, each in keys.outputs.items()
        ),
        wanted=read_wanted(_written(tree, "targets"), start),
        shapes=(),
        fast_math=keys.fast_math,
        fast_accum=keys.fast_accum,
        batch_invariant=keys.batch_invariant,
        positions={**key_positions(tree), "": start},
        terms=keys.terms,
        backward=keys.backward or "",
        text=text,
        file_name=PurePath(start.file).name,
        tuning_folder=tuning_folder,
    )


def _written(tree: Entries, key: str) -> Tree | None:
    return tree.entries[key][1] if key in tree.entries else None


def _source(keys: RecipeKeys, tree: Entries) -> EpilogueSource:
    epilogue, start = _written(tree, "epilogue"), Position(tree.position.file)
    return EpilogueSource(keys.epilogue, epilogue.locate if isinstance(epilogue, Text) else lambda _: start)


def name_of(written: str | None, tree: Tree) -> str:
    if written:
        check_name(written)
        return written
    stem = unicodedata.normalize("NFKC", PurePath(tree.position.file).stem)
    try:
        name = read_name(re.sub(r"\W+", "_", re.sub(r"^\W+|\W+$", "", stem)))
        check_name(name)
    except Complaint as complaint:
        problem = f"the recipe is named after its file, but {complaint.problem}"
        raise RecipeError(Position(tree.position.file), problem, "Add a `name`, or rename the file.") from None
    return name


def _check_spellings(keys: RecipeKeys, tree: Entries) -> None:
    """Refuses two names that Python reads as the same one, such as the micro sign and the Greek letter mu."""
    for section in ("inputs", "groups", "outputs"):
        if getattr(keys, section) and isinstance(entries := find(tree, (section,))[1], Entries):
            normal = Entries({}, entries.position)
            for key, value in entries.entries.values():
                normal.add(Text(read_name(key.value), key.position, key.locate), value)


def _operand(name: str, keys: OperandKeys, tree: Tree) -> Operand:
    scale = None
    if keys.scale:
        if len(block := keys.scale.block) != 2:
            path = (name, "scale", "block")
            raise refuse(tree, path, "a block is two numbers: rows, then K", "Write one such as [1, 128].")
        scale = Scale(keys.scale.dtype, (block[0], block[1]), keys.scale.layout == "swizzled")
    parts = keys.parts if isinstance(keys, WeightKeys) else None
    if parts == []:
        raise refuse(
            tree, (name, "parts"), "b has 2 to 4 parts, not 0", "Name them, as in [gate, up], or remove the key."
        )
    point = 0 if isinstance(keys.zero, bool) else keys.zero
    packed = keys.transform == "packed"
    transform: Transform = "none" if packed else keys.transform
    return Operand(keys.dtype, scale, keys.zero is True, transform, tuple(parts or ()), point, packed)


def _group(name: str, keys: GroupKeys) -> Group:
    chunked, path = keys.order == "chunked", ("groups", name, "within")
    if keys.within is None:
        return Group(name, keys.axis, keys.size, chunked)
    if not chunked or keys.axis != "n" or keys.size not in (2, 4):
        hint = "Write one such as {axis: n, size: 2, order: chunked, within: 128}."
        raise BrokenRule(path, "within is for a chunked group of 2 or 4 along n", hint, at_key=True)
    if keys.within < keys.size:
        raise BrokenRule(path, f"{keys.within} columns cannot hold {keys.size} members", f"Use {keys.size} or more.")
    return Group(name, keys.axis, keys.size, run=keys.within // keys.size)


def _inputs(keys: RecipeKeys, groups: Sequence[Group], tree: Entries) -> tuple[Input, ...]:
    inputs = []
    for name, item in keys.inputs.items():
        try:
            inputs.append(read_input(name, item, groups, keys.b.parts or ()))
        except Complaint as complaint:
            raise refuse(tree, ("inputs", name, "shape"), complaint.problem, complaint.hint) from None
    return tuple(inputs)


def read_sizes(shapes: Sequence[SizeKeys], kind: Problem, tree: Tree) -> list[Size]:
    for index, size in enumerate(shapes):
        for key in (key for key in "nk" if not getattr(size, key)):
            raise refuse(tree, ("shapes", index, key), f"{key} lists nothing", "Write a number, such as 4096.")
        if kind != "dense" and size.e is None:
            problem = f"a size for {kind} needs e"
            raise refuse(tree, ("shapes", index), problem, "Add the batches or experts, as in `e: 8`.")
    return [
        Size(size.m, sum(size.n), size.k[0], size.e or 1, tuple(size.n) if size.n[1:] else (), tuple(size.k[1:]))
        for size in shapes
    ]
