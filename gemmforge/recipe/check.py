"""Checks a recipe's keys against one another, and makes the `Recipe`."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import PurePath

from ..epilogue.ir import Group, Input, Program
from ..epilogue.parse import parse_epilogue
from ..epilogue.rules import broken_rule, width_step
from ..epilogue.source import EpilogueSource
from ..errors import Position, RecipeError, quote
from ..runtime.integers import round_up
from .inputs import read_input
from .model import Operand, Output, Recipe, Size
from .operands import read_operands
from .schema import RecipeKeys, validate
from .spellings import Complaint, read_name
from .tree import Entries, Text, Tree, find, key_positions, refuse
from .wanted import read_wanted

_DEFAULT_SHAPES = {
    "dense": (Size(4096, 4096, 4096), Size(512, 4096, 4096), Size(16, 4096, 4096)),
    "batched": (Size(2048, 2048, 2048, 16),),
    "ragged_m": (Size(8192, 2048, 2048, 8),),
    "ragged_k": (Size(2048, 2048, 8192, 8),),
}


def check_recipe(tree: Tree, text: str) -> tuple[Recipe, int]:
    """The recipe, and how many tokens its epilogue has."""
    assert isinstance(tree, Entries)
    start = Position(tree.position.file)
    keys = validate(tree)
    _check_spellings(keys, tree)
    layout = keys.layout or ("tn" if keys.problem == "ragged_k" else "nt")
    _check_indexed_rows(keys, tree)
    a, b, acc = read_operands(keys, layout, tree)
    groups = _groups(keys, tree)
    inputs = _inputs(keys, groups, tree)
    outputs = _outputs(keys, tree)
    written = {name: value for name, (_, value) in tree.entries.items()}
    epilogue = written.get("epilogue")
    source = EpilogueSource(keys.epilogue, epilogue.locate if isinstance(epilogue, Text) else lambda _: start)
    stored = {output.name: (output.dtype, find(tree, ("outputs", output.name))[0]) for output in outputs}
    program = parse_epilogue(source, acc.kind, inputs, groups, stored)
    recipe = Recipe(
        name=_name(keys, tree),
        doc=keys.doc.strip(),
        layout=layout,  # type: ignore[arg-type]
        a=a,
        b=b,
        acc=acc,
        problem=keys.problem,
        gather=keys.gather,
        scatter=keys.scatter,
        inputs=inputs,
        groups=groups,
        epilogue=keys.epilogue.strip(),
        program=program,
        outputs=outputs,
        wanted=read_wanted(written.get("targets"), start),
        shapes=_shapes(keys, program, (a, b), tree),
        fast_math=keys.fast_math,
        fast_accum=keys.fast_accum,
        positions={**key_positions(tree), "": start},
        text=text,
        file_name=PurePath(start.file).name,
    )
    return recipe, source.tokens


def _name(keys: RecipeKeys, tree: Tree) -> str:
    stem = unicodedata.normalize("NFKC", PurePath(tree.position.file).stem)
    try:
        name = keys.name or read_name(re.sub(r"\W+", "_", re.sub(r"^\W+|\W+$", "", stem)))
        if name.startswith("_"):
            raise Complaint(f"{quote(name)} would be private to its wheel", "Start the name with a letter.")
    except Complaint as complaint:
        if keys.name:
            raise refuse(tree, ("name",), complaint.problem, complaint.hint) from None
        problem = f"the recipe is named after its file, but {complaint.problem}"
        raise RecipeError(Position(tree.position.file), problem, "Add a `name`, or rename the file.") from None
    return name


def _check_spellings(keys: RecipeKeys, tree: Entries) -> None:
    """Python reads some different characters as the same one, such as the two letters mu."""
    for section in ("inputs", "groups", "outputs"):
        if getattr(keys, section) and isinstance(entries := find(tree, (section,))[1], Entries):
            normal = Entries({}, entries.position)
            for key, value in entries.entries.values():
                normal.add(Text(read_name(key.value), key.position, key.locate), value)


def _check_indexed_rows(keys: RecipeKeys, tree: Tree) -> None:
    for key in ("gather", "scatter"):
        if getattr(keys, key) and keys.problem not in ("dense", "ragged_m"):
            problem = f"{key} works with dense and ragged_m, not with {keys.problem}"
            raise refuse(tree, (key,), problem, f"Remove {key}, or change `problem`.")


def _groups(keys: RecipeKeys, tree: Tree) -> tuple[Group, ...]:
    for name, group in keys.groups.items():
        if group.order == "chunked" and (group.axis != "n" or group.size > 4):
            raise refuse(
                tree,
                ("groups", name, "order"),
                "an order is for split and join, which take a group of 2 or 4 along n",
                "Remove it. A reduction always covers adjacent elements.",
            )
        if group.axis == "m" and (keys.scatter or keys.problem == "ragged_m"):
            cause = "scatter, which stores rows apart" if keys.scatter else "ragged_m, where it would mix experts"
            raise refuse(
                tree,
                ("groups", name, "axis"),
                f"a group along m cannot be used with {cause}",
                "Store the full value, and reduce it afterwards.",
            )
    return tuple(Group(name, group.axis, group.size, group.order == "chunked") for name, group in keys.groups.items())


def _inputs(keys: RecipeKeys, groups: Sequence[Group], tree: Tree) -> tuple[Input, ...]:
    optional = {"a_scale": keys.a.scale, "b_scale": keys.b.scale, "b_zero": keys.b.zero}
    taken = {"a", "b", "acc", "out", "offsets", "gather", "scatter", *(name for name in optional if optional[name])}
    inputs = []
    for name, item in keys.inputs.items():
        path = ("inputs", name)
        if name in taken:
            owner = "the product" if name == "acc" else "another argument"
            problem = f"an input cannot be named {quote(name)}: that is {owner}"
            raise RecipeError(find(tree, path)[0], problem, f'Choose another name, such as "{name}_in".')
        if item and item.dtype.bits == 4:
            problem = f"an input cannot be {item.dtype}, which is packed two to a byte"
            raise refuse(tree, (*path, "dtype"), problem, "Use a dtype of 8 bits or more.")
        try:
            inputs.append(read_input(name, item, groups, keys.problem) if item else Input(name, None))
        except Complaint as complaint:
            raise refuse(tree, (*path, "shape"), complaint.problem, complaint.hint) from None
    return tuple(inputs)


def _outputs(keys: RecipeKeys, tree: Tree) -> tuple[Output, ...]:
    if not keys.outputs:
        raise refuse(tree, ("outputs",), "the recipe has no output", "Name one, as in `outputs: {out: bf16}`.")
    for name, output in keys.outputs.items():
        if output.dtype.bits == 4 and output.layout == "col":
            problem = f"{output.dtype} is packed along N, so N must be contiguous"
            raise refuse(tree, ("outputs", name, "layout"), problem, "Remove the layout.")
    return tuple(Output(name, output.dtype, output.layout == "col") for name, output in keys.outputs.items())


def _shapes(keys: RecipeKeys, program: Program, operands: Sequence[Operand], tree: Tree) -> tuple[Size, ...]:
    step = width_step(program.multiples)
    for index, size in enumerate(keys.shapes):
        path = ("shapes", index)
        if keys.problem == "dense" and (size.e or 1) > 1:
            raise refuse(tree, (*path, "e"), "a dense problem has no e", "Remove it, or set `problem`.")
        if keys.problem != "dense" and size.e is None:
            raise refuse(tree, path, f"a size for {keys.problem} needs e", "Add the batches or experts, as in `e: 8`.")
        if rule := broken_rule(program.multiples, size.n):
            problem = f"n cannot be {size.n}: {rule.reason}"
            raise refuse(tree, (*path, "n"), problem, f"Use {round_up(size.n, step)}.")
        for rows, operand in zip("mn", operands, strict=True):
            tile = {rows: 16, "k": 256 // operand.dtype.bits} if operand.transform != "none" else {}
            for key, length in tile.items():
                if (value := getattr(size, key)) % length:
                    problem = f"{key} cannot be {value}: a pre-tiled operand needs a multiple of {length}"
                    raise refuse(tree, (*path, key), problem, f"Use {round_up(value, length)}.")
    written = [Size(size.m, size.n, size.k, size.e or 1) for size in keys.shapes]
    defaults = (Size(size.m, round_up(size.n, step), size.k, size.e) for size in _DEFAULT_SHAPES[keys.problem])
    return tuple(dict.fromkeys(written or defaults))
