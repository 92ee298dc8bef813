import click

from ..build import device
from ..build.store import Built
from ..targets import dotted
from .shared import Request, counted, print_failures, print_notes, with_request
from .table import report


@click.command()
@with_request
@click.option("--again", is_flag=True, help="Also repeat the simulations and proxy runs that have passed.")
def verify(request: Request, again: bool) -> None:
    """Build, then check each element of each kernel's results: on the GPU, or else in the simulator."""
    outcome = request.build()

    from ..verify.run import verify_kernels

    # The GPU is quick, and its driver or the runtime may have changed. The simulator is slow.
    here = device.local_target()
    native = [built for built in outcome.kernels if built.plan.target == here]
    foreign = [built for built in outcome.kernels if built.plan.target != here]
    wrong = verify_kernels(native, request.options, again=True) if native else []
    wrong += verify_kernels(foreign, request.options, again=again)
    print_failures(wrong)
    failed = {(each.recipe.name, each.plan) for each in wrong}
    unrun = [
        built
        for built in outcome.kernels
        if built.evidence == "compiled" and (built.recipe.name, built.plan) not in failed
    ]
    reasons: dict[str, list[Built]] = {}
    for built in unrun:
        reasons.setdefault(_why_not_checked(built), []).append(built)
    notes = []
    for reason, kernels in reasons.items():
        kinds = ", ".join(dict.fromkeys(f"{built.plan.backend} for {built.plan.target}" for built in kernels))
        notes.append(f"{counted(len(kernels), 'kernel')} not checked ({kinds}): {reason}")
    print_notes(notes)
    report(outcome.kernels, outcome.failures + wrong, outcome.notes + notes, request.json)


def _why_not_checked(built: Built) -> str:
    if why := built.results.why_unchecked:
        return f"in {built.recipe.name}, {why}"
    if built.plan.target == device.local_target():
        return f"they need a driver for CUDA {dotted(built.driver)}"
    return "only Gluon can be simulated"
