from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from ..autodiff.sources import recipes_for, with_steps
from ..build.store import Failed
from ..package.contents import notes_on_contents
from ..package.hub import check_hub_name, write_hub_folder
from ..package.names import PackageError, check_name, check_version
from ..package.project import find_project
from ..package.training import chains_for_pairings, pairings_of
from ..package.wheel import write_wheel
from .measuring import narrowed, only_option
from .shared import Request, emit_json, print_failures, print_notes, with_request
from .table import report


@click.command()
@with_request
@only_option
@click.option("--name", required=True, help="The package's name, as it is imported.")
@click.option("--version", default="0.1.0", show_default=True, help="The package's version.")
@click.option("--hub", is_flag=True, help="Also write a folder in the layout of Hugging Face `kernels`.")
def wheel(request: Request, only: Sequence[str], name: str, version: str, hub: bool) -> None:
    """Build what is missing, and write OUT/wheels/NAME-*.whl. Writes none if any kernel fails."""
    try:
        (check_hub_name if hub else check_name)(name)
        check_version(version)
        request = narrowed(request, only)
        sources = with_steps(request.sources)
        if further := chains_for_pairings(sources):
            sources += further
            request = replace(request, sources=sources, recipes=recipes_for(sources))
        pairings_of(sources)  # a fault in one should not wait for the build
        project = find_project([Path(request.recipes[0].position("").file).absolute().parent, Path.cwd()])
        outcome = request.build()
        wrong = [
            Failed(built.recipe, built.plan, f"its last verification failed: {why}")
            for built in outcome.kernels
            if (why := built.results.refutation)
        ]
        print_failures(wrong)
        if outcome.failures or wrong:
            return report(outcome.kernels, outcome.failures + wrong, outcome.notes, request.json)
        left_out = notes_on_contents(outcome.kernels, request.chains)
        print_notes(left_out)
        outcome.notes += left_out
        writers = {"wheel": write_wheel, **({"hub": write_hub_folder} if hub else {})}
        paths = {
            kind: str(write(name, version, outcome.kernels, request.options.out, project, request.chains))
            for kind, write in writers.items()
        }
    except PackageError as error:
        raise click.UsageError(str(error)) from None
    if request.json:
        emit_json({**paths, "kernels": [built.summary() for built in outcome.kernels], "notes": outcome.notes})
    else:
        click.echo("\n".join(f"wrote {path}" for path in paths.values()))
