"""A few rendered kernels are checked in, so that a review shows what a change to a template or the planner does.

`python -m tests.support.renderings` writes them again.
"""

from pathlib import Path

from gemmforge.backends.render import render
from gemmforge.plan.candidates import fallback_chains
from gemmforge.targets import TARGETS
from tests.support.families import recipe_named

FOLDER = Path(__file__).parents[1] / "renderings"
# The recipe, target, backend, and which of its binaries. Between them they have most templates, and each scheduler.
CASES = (
    ("swiglu_fp8", "sm_90a", "cutedsl", 0),
    ("linear", "sm_90a", "cutedsl", 2),
    ("moe_up", "sm_90a", "cutedsl", 1),
    ("w4a16", "sm_90a", "cutedsl", -1),
    ("fp8_blockwise", "sm_90a", "cutedsl", 0),
    ("addmm", "sm_100a", "cutedsl", 0),
    ("bmm", "sm_80", "cutedsl", 0),
    ("swiglu_fp8", "sm_90a", "gluon", 0),
    ("mxfp8", "sm_100a", "gluon", 0),
    ("moe_weight_grad", "gfx950", "gluon", 0),
)


def renderings():
    """Each file's text, by its path."""
    texts = {}
    for name, target, backend, chain in CASES:
        recipe = recipe_named(name)
        plan = fallback_chains(recipe, TARGETS[target], backend)[chain][0]
        texts[FOLDER / f"{name}_{target}_{backend}.py"] = render(recipe, plan).formatted().text
    return texts


if __name__ == "__main__":
    for stale in FOLDER.glob("*.py"):
        stale.unlink()
    FOLDER.mkdir(exist_ok=True)
    for path, text in renderings().items():
        path.write_text(text, encoding="utf-8")
