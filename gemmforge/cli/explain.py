from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from ..autodiff.derive import compound_of
from ..autodiff.explain import explain as explain_passes
from ..backends import explain as backends
from ..build.select import chains_of, notes_of, select_all
from .shared import Request, emit_json, print_notes, with_request


@click.command()
@with_request
def explain(request: Request) -> None:
    """Show shapes, plans, and how inputs are loaded and groups reduced.

    A chain, or a recipe with `backward`, first shows its passes and what it saves.
    Each target and backend shows its first plan in full; --json has them all.
    """
    selections = select_all(request.recipes, request.targets, request.backends, chains_of)
    print_notes(notes := notes_of(selections))
    kernels: list[dict[str, Any]] = []
    lines = []
    passes = {source.name: explain_passes(compound_of(source)) for source in request.with_passes}
    for name, sections in passes.items():
        lines += [click.style(name, bold=True), *_indented(sections), ""]
    for selection in selections:
        recipe = selection.recipe
        for (target, backend), planned in selection.served.items():
            plans = planned.first_choices
            if request.json:
                names = {"recipe": recipe.name, "target": target.name, "backend": backend}
                for plan in plans:
                    facts = {"plan": plan.label, "origin": planned.origin(plan)}
                    kernels.append({**names, **facts, "sections": backends.explain(recipe, plan)})
                continue
            first, *marks = (f" ({planned.origin(plan)})".replace(" (default)", "") for plan in plans)
            lines.append(click.style(f"{recipe.name} for {target} with {backend}{first}", bold=True))
            others = [plan.label + mark for plan, mark in zip(plans[1:], marks, strict=True)]
            lines += [*_indented({**backends.explain(recipe, plans[0]), "other plans": others}), ""]
    if request.json:
        emit_json({"kernels": kernels, "passes": passes, "notes": notes})
    else:
        click.echo("\n".join(lines[:-1]))


def _indented(sections: Mapping[str, Sequence[str]]) -> Iterator[str]:
    for heading, section in sections.items():
        yield from [f"  {heading}", *(f"    {line}" for line in section)] if section else []
