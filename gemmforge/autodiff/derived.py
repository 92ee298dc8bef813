"""Makes a derived program into a recipe like any other."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..epilogue import ir
from ..epilogue.infer import Builder
from ..errors import Unsupported
from ..plan.candidates import require
from ..recipe.from_program import recipe_from_program
from ..recipe.model import Recipe, Size
from ..recipe.serial import fingerprint
from ..recipe.sizes import with_shapes
from ..recipe.spellings import BrokenRule
from ..targets import DEFAULT_TARGET
from .names import Names
from .printer import epilogue_text


def derived_recipe(origin: Recipe, name: str, program: ir.Program, shapes: Sequence[Size], **keys: Any) -> Recipe:
    """Its name ends with a hash of what it computes, so equal kernels are built once and others never clash."""
    program, groups = _with_groups(program, origin)
    recipe = recipe_from_program(
        name,
        program,
        position=origin.position(""),
        groups=groups,
        wanted=origin.wanted,
        tuning_folder=origin.tuning_folder,
        **{"fast_math": origin.fast_math, "doc": f"Derived from {origin.name}, for gradients.", **keys},
    )
    with contextlib.suppress(BrokenRule):  # it then keeps the default sizes
        recipe = with_shapes(recipe, shapes)
    return replace(
        recipe, name=f"{name}_{fingerprint(recipe)[:6]}", epilogue=epilogue_text(recipe), derived_from=origin.name
    )


def require_like(derived: Recipe, origin: Recipe) -> None:
    """Raises Unsupported if a backend that serves the origin does not serve this.

    It asks for one target, so that what is derived does not depend on what is being built.
    """
    for backend in DEFAULT_TARGET.backends:
        try:
            require(derived, DEFAULT_TARGET, backend)
        except Unsupported as error:
            try:
                require(origin, DEFAULT_TARGET, backend)
            except Unsupported:
                continue
            raise error from None


def merged(recipes: Iterable[Recipe]) -> list[Recipe]:
    """One of each name, with the sizes and targets of all that have it."""
    found: dict[str, Recipe] = {}
    for recipe in recipes:
        first = found.setdefault(recipe.name, recipe)
        wanted = {(each.target, each.backend): each for each in (*recipe.wanted, *first.wanted)}
        shapes = tuple(dict.fromkeys((*first.shapes, *recipe.shapes)))
        if (shapes, len(wanted)) != (first.shapes, len(first.wanted)):
            found[recipe.name] = replace(first, shapes=shapes, wanted=tuple(wanted.values()))
    return list(found.values())


def _with_groups(program: ir.Program, origin: Recipe) -> tuple[ir.Program, list[ir.Group]]:
    """Each group gets the origin's name for it, or else a new one."""
    groups = {replace(group, name=""): group for group in reversed(origin.groups)}
    names = Names(group.name for group in origin.groups)

    def declared(group: ir.Group) -> ir.Group:
        if (key := replace(group, name="")) not in groups:
            groups[key] = replace(group, name=names.new(f"{group.axis}_{group.size or 'all'}"))
        return groups[key]

    build = Builder(origin.position("epilogue"), origin.groups)
    copies: dict[ir.Node, ir.Node] = {}
    for node in ir.in_order(program.results.values()):
        build.position, renamed = node.position, node
        if isinstance(node, ir.Reduce | ir.Split | ir.Join):
            renamed = replace(node, group=declared(node.group))
        elif isinstance(node, ir.Total):
            declared(ir.Group("", node.axis, ir.ALL))
        copies[node] = build.copy(renamed, [copies[arg] for arg in node.args])
    results = {name: copies[node] for name, node in program.results.items()}
    known = {copies[node]: name for node, name in program.names.items() if node in copies}
    return ir.Program(results, known, program.multiples), list(groups.values())
