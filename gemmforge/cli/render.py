from collections import Counter
from pathlib import Path
from typing import Any

import click

from ..backends import render as backends
from ..build.select import chains_of, notes_of, select_all
from ..files import write_atomically
from .shared import Request, emit_json, print_notes, with_request


@click.command()
@with_request
def render(request: Request) -> None:
    """Write kernel source to OUT/source. Needs no GPU and no compiler."""
    selections = select_all(request.recipes, request.targets, request.backends, chains_of)
    print_notes(notes := notes_of(selections))

    # All is rendered before anything is written, so that an error leaves no partial output.
    texts: dict[Path, str] = {}
    earlier: set[Path] = set()
    kernels: list[dict[str, Any]] = []
    for selection in selections:
        folder = request.options.out / "source" / selection.recipe.stem
        for (target, backend), planned in selection.served.items():
            earlier.update(folder.glob(f"{target}_{backend}_*.py"))
            names = {"recipe": selection.recipe.name, "target": target.name, "backend": backend}
            labels: Counter[str] = Counter()
            for plan in planned.first_choices:
                labels[plan.label] += 1
                number = f"_{labels[plan.label]}" if labels[plan.label] > 1 else ""
                path = folder / f"{target}_{backend}_{plan.label}{number}.py"
                texts[path] = backends.render(selection.recipe, plan).formatted().text
                kernels.append({**names, "plan": plan.label, "source": str(path)})

    for path, text in texts.items():
        write_atomically(path, text.encode())
    for path in earlier - set(texts):
        path.unlink(missing_ok=True)
    if request.json:
        emit_json({"kernels": kernels, "notes": notes})
    else:
        click.echo("\n".join(map(str, texts)))
