"""The real compilers, in workers."""

import dataclasses

import pytest

from gemmforge.build import toolchain, worker
from gemmforge.build.builder import build_plans
from gemmforge.build.options import Options
from gemmforge.build.pipeline import FallbackChain, fill
from gemmforge.build.select import select
from gemmforge.build.store import Built
from gemmforge.paths import RECIPES
from gemmforge.plan.candidates import fallback_chains
from gemmforge.recipe.load import load_recipe
from gemmforge.targets import BACKENDS, TARGETS
from tests.support.fake_toolchain import make_recipe


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_binary_is_the_same_from_any_folder_and_environment(tmp_path, monkeypatch, backend):
    if not toolchain.compiler_version(backend):
        pytest.skip(f"needs {toolchain.COMPILERS[backend].requirement}")
    recipe = make_recipe(tmp_path)
    [planned] = select(recipe, [TARGETS["sm_90a"]], [backend]).served.values()
    plan = min(planned.first_choices, key=lambda plan: plan.tile_m * plan.tile_n)
    plan = dataclasses.replace(plan, may_spill=True)
    [first] = build_plans([(recipe, plan)], Options(tmp_path / "first"))
    assert isinstance(first, Built), str(first)

    worker.stop_servers()
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setenv("CUTE_DSL_LINEINFO", "1")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    [second] = build_plans([(recipe, plan)], Options(tmp_path / "another folder"))
    worker.stop_servers()
    assert isinstance(second, Built), str(second)
    assert (second.cached, second.sha256, second.launch) == (False, first.sha256, first.launch)
    assert not (tmp_path / "home").exists()
    assert {path.suffix for path in first.binary.parent.iterdir()} == {".py", ".cubin", ".log", ".json"}


@pytest.mark.parametrize(("name", "target"), [("mxfp8", "sm_80"), ("fp8_blockwise", "sm_89")])
def test_block_scales_leave_the_large_mma_sync_tile_in_registers(tmp_path, name, target):
    if not toolchain.compiler_version("gluon"):
        pytest.skip(f"needs {toolchain.COMPILERS['gluon'].requirement}")
    recipe = load_recipe(RECIPES / f"{name}.yaml")
    large = fallback_chains(recipe, TARGETS[target], "gluon")[0]
    [built] = fill([FallbackChain(recipe, large)], Options(tmp_path))
    assert isinstance(built, Built), str(built)
    assert (built.plan.tile_m, built.plan.tile_n, built.resources["spilled_bytes"]) == (128, 128, 0)
