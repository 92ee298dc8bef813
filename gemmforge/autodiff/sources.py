"""The recipes that some recipes and chains need built."""

from collections.abc import Iterable

from ..recipe.chain import Chain
from ..recipe.model import Recipe

Source = Recipe | Chain


def with_steps(sources: Iterable[Source]) -> list[Source]:
    """And the recipes that the chains call, unless those are there already."""
    found = {source.name: source for source in sources}
    steps = [recipe for source in found.values() if isinstance(source, Chain) for recipe in source.recipes]
    return list((found | {recipe.name: found.get(recipe.name, recipe) for recipe in steps}).values())


def recipes_for(sources: Iterable[Source]) -> list[Recipe]:
    """The written ones, and then the derived."""
    sources = with_steps(sources)
    written = [source for source in sources if isinstance(source, Recipe)]
    if not (trained := [source for source in sources if source.backward]):
        return written
    # Imported here, since a build that has nothing to do needs no planner.
    from .derive import compound_of
    from .derived import merged

    return [*written, *merged(recipe for source in trained for recipe in compound_of(source).derived)]
