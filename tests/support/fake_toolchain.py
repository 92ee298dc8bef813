"""A planner, a renderer and compilers that are instant, around the real build. As a script, it is the command line."""

import sys
from collections import Counter
from pathlib import Path

from gemmforge.build import device, pipeline, toolchain
from gemmforge.errors import Unsupported
from gemmforge.plan import candidates
from gemmforge.plan.plan import Plan
from gemmforge.recipe.load import load_recipe
from gemmforge.runtime.launch import Cost, Launch, Parameter
from tests.support.fake_compiler import Source

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "tests.support.fake_toolchain"]
PARAMETERS = (Parameter("m", "size", "i32", "m"), Parameter("scratch", "null", "pointer"))


class FakeToolchain:
    """Two chains, of which the first has a fallback. It refuses fp8 where a target lacks it, and f16 in cutedsl."""

    def __init__(self, setattr):
        # The true one where there is one, since a Dask worker compares it with its own.
        self.versions = {"cutedsl": "4.9.0", "gluon": toolchain.compiler_version("gluon") or "3.9.0"}
        self.local = None
        self.cost = Cost()
        self.extra_chains = 0
        self.calls = Counter()
        setattr(candidates, "fallback_chains", self.fallback_chains)
        setattr(candidates, "require", self.fallback_chains)
        setattr(candidates, "notes", lambda recipe, target, backend: [])
        setattr(candidates, "admit", self.admit)
        setattr(pipeline, "render", self.render)
        setattr(toolchain, "DRIVER", "tests.support.fake_compiler")
        setattr(toolchain, "compiler_version", lambda backend: self.versions.get(backend))
        setattr(device, "local_target", lambda: self.local)

    def fallback_chains(self, recipe, target, backend):
        self.calls["plan"] += 1
        if recipe.a.dtype.name == "e4m3" and not target.fp8:
            raise Unsupported(recipe.position("a"), f"{target} has no fp8 instructions", "Use bf16.")
        if recipe.a.dtype.name == "f16" and backend == "cutedsl":
            raise Unsupported(recipe.position("a"), "cutedsl has no f16", "Use gluon.")
        wide, narrow, small = (Plan(target, backend, 128, tile_n, 64, 3, 4) for tile_n in (256, 128, 16))
        more = [(Plan(target, backend, 64, 64, 64, 2 + number, 4),) for number in range(self.extra_chains)]
        return [(wide, narrow), (small,), *more]

    def admit(self, recipe, plan):
        if plan.stages > 50:
            raise Unsupported(recipe.position(""), "too many stages")

    def render(self, recipe, plan):
        self.calls["render"] += 1
        if "unprintable" in recipe.doc:
            raise KeyError("a template's fault")
        text = f"# {recipe.name} {plan.target} {plan.backend} {plan.label}\n# {recipe.doc}\n{recipe.epilogue}"
        return Source(text, Launch((), PARAMETERS, (plan.tile_m, plan.tile_n, plan.tile_k), cost=self.cost))


def write_recipe(folder, name="gemm", **keys):
    """Each key's value is YAML text."""
    keys = {"a": "bf16", "b": keys.get("a", "bf16"), "outputs": "{out: bf16}", **keys}
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.yaml"
    path.write_text("".join(f"{key}: {value}\n" for key, value in keys.items()))
    return path


def make_recipe(folder, name="gemm", **keys):
    return load_recipe(write_recipe(folder, name, **keys))


if __name__ == "__main__":
    from gemmforge.cli import main

    FakeToolchain(setattr)
    main()
