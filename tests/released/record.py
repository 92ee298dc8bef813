"""Records this checkout as a release: `python -m tests.released.record NAME` writes tests/released/fixtures/NAME.

Run it once, on the released commit. It needs both compilers, and no GPU. Later commits never edit what it wrote.
"""

import argparse
import dataclasses
import json
import shutil
import tempfile
from pathlib import Path

from gemmforge.paths import RECIPES
from gemmforge.plan.plan import Plan
from tests.released import surface, verbs, wheels
from tests.support.fake_toolchain import ROOT

FIXTURES = Path(__file__).parent / "fixtures"

_RECIPE_FOLDERS = {
    "recipes": RECIPES,
    "benchmarks": ROOT / "benchmarks/recipes",
    "samples": ROOT / "tests/recipes/good",
}
# Between them they have numbers, an output in place, experts, gathered rows, chunks and tuned ranges.
_WHEEL_RECIPES = ("addmm", "moe_up")


def record(release, scratch, out):
    def empty_folder():
        return Path(tempfile.mkdtemp(dir=scratch))

    for name, folder in _RECIPE_FOLDERS.items():
        shutil.copytree(folder, release / name, ignore=shutil.ignore_patterns("__pycache__", "*.schema.json"))
    _record_plan_defaults(release / "plan_defaults.json")
    _record_manifest(release / "wheel", empty_folder(), out)
    verbs.run_bench(timed := empty_folder())
    shutil.copy(timed / "bench" / "result.json", release / "benchmark.json")

    sections = {
        "python": surface.describe_python(empty_folder()),
        "flags": surface.describe_flags(),
        "nox": surface.describe_nox(empty_folder()),
        "json": verbs.describe_json(empty_folder()),
        "wheel": wheels.describe_wheel(empty_folder(), RECIPES),
        "recipes": surface.describe_recipes(release),
    }
    (release / "surface").mkdir()
    for name, lines in sections.items():
        (release / "surface" / f"{name}.txt").write_text("".join(f"{line}\n" for line in sorted(set(lines))))


def _record_plan_defaults(path):
    """A tuning table omits these, so they are part of its meaning."""
    fields = [field for field in dataclasses.fields(Plan) if field.default is not dataclasses.MISSING]
    path.write_text(json.dumps({field.metadata.get("key", field.name): field.default for field in fields}) + "\n")


def _record_manifest(folder, scratch, out):
    """That of a real wheel, with its launch files. The binaries are large, and opening a manifest reads none."""
    recipes = [RECIPES / f"{name}.yaml" for name in _WHEEL_RECIPES]
    package = wheels.unpack_wheel(scratch, *recipes, "--target", "sm_90a", "--out", out)
    for path in [package / "manifest.json", *package.glob("kernels/*/*.json")]:
        copy = folder / path.relative_to(package)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", help="the release's version or commit")
    parser.add_argument("--out", default=ROOT / "out", help="an output folder whose kernels may be reused")
    given = parser.parse_args()
    if (FIXTURES / given.name).exists():
        parser.error(f"{FIXTURES / given.name} already exists")
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(scratch) / "release", scratch, given.out)
        shutil.copytree(Path(scratch) / "release", FIXTURES / given.name)


if __name__ == "__main__":
    main()
