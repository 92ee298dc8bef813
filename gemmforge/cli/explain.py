from typing import Any

import click

from ..backends import explain as backends
from ..build.select import chains_of, notes_of, select_all
from .shared import Request, emit_json, print_notes, with_request


@click.command()
@with_request
def explain(request: Request) -> None:
    """Show shapes, plans, and how inputs are loaded and groups reduced.

    Each target and backend shows its first plan in full; --json has them all.
    """
    selections = select_all(request.recipes, request.targets, request.backends, chains_of)
    print_notes(notes := notes_of(selections))
    kernels: list[dict[str, Any]] = []
    lines = []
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
            sections = {**backends.explain(recipe, plans[0]), "other plans": others}
            for heading, section in sections.items():
                lines += [f"  {heading}", *(f"    {line}" for line in section)] if section else []
            lines.append("")
    if request.json:
        emit_json({"kernels": kernels, "notes": notes})
    else:
        click.echo("\n".join(lines[:-1]))
