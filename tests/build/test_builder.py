import dataclasses
import json
import shutil
import time

import pytest

from gemmforge import paths
from gemmforge.build import toolchain
from gemmforge.build.builder import build, build_plans, build_proxies
from gemmforge.build.function import binary_of
from gemmforge.build.options import Options
from gemmforge.build.store import Built, Failed
from gemmforge.errors import BuildError, RecipeError
from gemmforge.plan.plan import Plan
from gemmforge.recipe.load import load_recipe
from gemmforge.runtime.launch import Cost
from gemmforge.targets import TARGETS
from tests.support.fake_toolchain import make_recipe

pytestmark = pytest.mark.usefixtures("fake_toolchain")
HOPPER = TARGETS["sm_90a"]


@pytest.fixture
def options(tmp_path):
    return Options(tmp_path / "out", jobs=2)


def fresh(outcome):
    """What was compiled, of a build that succeeded."""
    assert not outcome.failures
    return sorted(built.name for built in outcome.kernels if not built.cached)


def test_a_second_build_neither_plans_nor_renders(tmp_path, options, fake_toolchain):
    recipes = [make_recipe(tmp_path)]
    first = build(recipes, options=options)
    assert len(fresh(first)) == 4
    fake_toolchain.calls.clear()
    second = build(recipes, options=options)
    assert not fake_toolchain.calls
    assert second.kernels == [dataclasses.replace(built, cached=True) for built in first.kernels]


def test_only_the_recipe_whose_constant_changed_is_compiled(tmp_path, options):
    other = make_recipe(tmp_path, "other")
    build([make_recipe(tmp_path, epilogue="out = acc * 3"), other], options=options)
    changed = fresh(build([make_recipe(tmp_path, epilogue="out = acc * 5"), other], options=options))
    assert [name.split()[0] for name in changed] == ["gemm"] * 4
    assert fresh(build([make_recipe(tmp_path, epilogue="out = acc * 3"), other], options=options)) == []


def test_only_the_backend_whose_compiler_changed_is_compiled(tmp_path, options, fake_toolchain):
    recipes = [make_recipe(tmp_path)]
    build(recipes, options=options)
    fake_toolchain.versions["gluon"] += ".post1"
    assert [name.split()[2] for name in fresh(build(recipes, options=options))] == ["gluon"] * 2
    assert fresh(build(recipes, options=options)) == []


def test_another_triton_compiles_the_cutedsl_kernels_that_its_ptxas_assembles(tmp_path, options, monkeypatch):
    arguments = [make_recipe(tmp_path)], [HOPPER, TARGETS["sm_110a"]], ["cutedsl"], options
    build(*arguments)
    monkeypatch.setattr(toolchain, "_version", lambda distribution: "3.9.99")
    assert [name.split()[1] for name in fresh(build(*arguments))] == ["sm_110a"] * 2
    assert fresh(build(*arguments)) == []


def test_a_change_to_how_compilers_are_run_compiles_everything(tmp_path, options, monkeypatch):
    plans = [(make_recipe(tmp_path), Plan(HOPPER, "gluon", 64, 64, 64, 2, 4))]
    build_plans(plans, options)
    monkeypatch.setattr(toolchain, "driver_digest", lambda: "another")
    assert not build_plans(plans, options)[0].cached


def test_a_new_cost_model_reaches_the_launch_with_no_compile(tmp_path, options, fake_toolchain, monkeypatch):
    recipes = [make_recipe(tmp_path)]
    build(recipes, options=options).kernels[0].results.save("hardware", {})
    fake_toolchain.cost = Cost(step=7.0)
    monkeypatch.setattr(paths, "TEMPLATES", tmp_path / "elsewhere")  # as any edit would, this defeats the index
    for _ in range(2):
        outcome = build(recipes, options=options)
        assert fresh(outcome) == []
        assert {built.launch.cost.step for built in outcome.kernels} == {7.0}
        assert outcome.kernels[0].evidence == "hardware"


def test_a_plan_that_fails_a_gate_falls_back_and_is_remembered(tmp_path, options):
    outcome = build([make_recipe(tmp_path, doc="spill when wide")], backends=["gluon"], options=options)
    assert [built.plan.tile_n for built in outcome.kernels] == [128, 16]
    logs = {path: path.read_text() for path in options.out.glob("kernels/*/*/compile.log")}
    assert len(logs) == 3

    shutil.rmtree(options.out / "index")
    assert fresh(build([load_recipe(tmp_path / "gemm.yaml")], backends=["gluon"], options=options)) == []
    assert logs == {path: path.read_text() for path in logs}  # each names the process that wrote it


def test_a_chain_fails_with_the_reason_of_each_plan(tmp_path, options):
    recipes = [make_recipe(tmp_path, doc="spill always"), make_recipe(tmp_path, "sound")]
    for _ in range(2):
        outcome = build(recipes, backends=["gluon"], options=options)
        assert [built.recipe.name for built in outcome.kernels] == ["sound"] * 2
        assert outcome.failures[0].problem.count("spills 64 bytes") == 2


def test_a_last_resort_is_noted(tmp_path, options, fake_toolchain, monkeypatch):
    resort = Plan(HOPPER, "gluon", 128, 256, 64, 3, 4, may_spill=True)
    monkeypatch.setattr("gemmforge.plan.candidates.fallback_chains", lambda *_: [(resort,)])
    notes = build([make_recipe(tmp_path, doc="spill always")], backends=["gluon"], options=options).notes
    assert notes == ["gemm sm_90a gluon 128x256x64_s3 may be slow: it spills 64 bytes of registers a thread"]


def test_a_fault_in_rendering_fails_only_that_kernel(tmp_path, options):
    outcome = build([make_recipe(tmp_path, doc="unprintable"), make_recipe(tmp_path, "sound")], options=options)
    assert len(outcome.kernels) == len(outcome.failures) == 4
    assert "a template's fault" in outcome.failures[0].log.read_text()


def test_a_refused_recipe_leaves_no_output(tmp_path, options):
    recipes = [make_recipe(tmp_path, "sound"), make_recipe(tmp_path, a="e4m3")]
    with pytest.raises(RecipeError):
        build(recipes, [TARGETS["sm_80"]], options=options)
    assert not options.out.exists()


@pytest.mark.parametrize("name", ["kernel.cubin", "kernel.py", "record.json"])
@pytest.mark.parametrize("damage", ["truncate", "alter", "delete"])
def test_damage_is_found_and_only_that_kernel_rebuilt(tmp_path, options, name, damage):
    recipes = [make_recipe(tmp_path)]
    victim = build(recipes, backends=["gluon"], options=options).kernels[0]
    path = victim.binary.with_name(name)
    whole = path.read_bytes()
    path.unlink()
    if damage != "delete":
        path.write_bytes(whole[:20] if damage == "truncate" else whole.replace(b"256", b"255"))
    assert fresh(build(recipes, backends=["gluon"], options=options)) == [victim.name]
    assert path.read_bytes() == whole


@pytest.mark.parametrize("junk", [b"", b"[]", b"null", b'{"format": 1}', b"\xff\xfe\x00"])
def test_a_damaged_index_costs_no_compile(tmp_path, options, junk):
    recipes = [make_recipe(tmp_path)]
    build(recipes, backends=["gluon"], options=options)
    [page] = options.out.glob("index/*/*.json")
    page.write_bytes(junk)
    outcome = build(recipes, backends=["gluon"], options=options)
    assert (len(outcome.kernels), fresh(outcome)) == (2, [])


def test_a_binary_that_changes_after_the_build_is_not_handed_out(tmp_path, options):
    built = build([make_recipe(tmp_path)], options=options).kernels[0]
    built.binary.write_bytes(b"short")
    with pytest.raises(BuildError, match="has changed"):
        binary_of(built)


def test_a_copy_works_without_compilers_and_its_evidence_travels_back(tmp_path, options, fake_toolchain):
    recipes = [make_recipe(tmp_path, doc="spill when wide")]
    build(recipes, options=options)
    copy = Options(shutil.copytree(options.out, tmp_path / "gpu-host" / "out"))
    shutil.rmtree(copy.out / "index")  # as if gemmforge differed there in some file that does not matter
    versions, fake_toolchain.versions = fake_toolchain.versions, {}

    there = build([make_recipe(tmp_path / "gpu-host", doc="spill when wide")], options=copy)
    assert (len(there.kernels), fresh(there)) == (4, [])
    assert all(built.binary.is_relative_to(copy.out) for built in there.kernels)
    there.kernels[1].results.save("hardware", {"gpu": "H100"})

    fake_toolchain.versions = versions
    shutil.copytree(copy.out / "results", options.out / "results", dirs_exist_ok=True)
    evidence = [built.evidence for built in build(recipes, options=options).kernels]
    assert evidence == ["compiled", "hardware", "compiled", "compiled"]


def test_without_compilers_what_is_stale_missing_or_damaged_is_said_so(tmp_path, options, fake_toolchain):
    kernels = build([make_recipe(tmp_path), make_recipe(tmp_path, "hurt")], options=options).kernels
    kernels[-1].binary.write_bytes(b"")
    fake_toolchain.versions = {}
    recipes = [make_recipe(tmp_path, epilogue="out = -acc"), make_recipe(tmp_path, "new"), kernels[-1].recipe]
    problems = {failed.recipe.name: failed.problem for failed in build(recipes, options=options).failures}
    assert "is stale" in problems["gemm"]
    assert "is not in" in problems["new"]
    assert "is damaged" in problems["hurt"]
    assert "no triton 3.8 or 3.9" in problems["gemm"]


def test_evidence_does_not_pass_to_a_recipe_that_means_something_else(tmp_path, options):
    """The fake source leaves out the output's dtype, so both recipes have the same binary."""
    first = build([make_recipe(tmp_path)], options=options).kernels[0]
    first.results.save("simulated", {})
    assert first.evidence == "simulated"
    first.results.save("hardware", {})
    second = build([make_recipe(tmp_path, outputs="{out: f16}")], options=options).kernels[0]
    assert first.sha256 == second.sha256
    assert (first.evidence, second.evidence) == ("hardware", "compiled")


def test_the_strongest_check_decides(tmp_path, options):
    built = build([make_recipe(tmp_path)], options=options).kernels[0]
    built.results.save("simulated", {})
    built.results.refute("hardware", "row 3 is wrong")
    assert (built.evidence, built.results.refutation) == ("compiled", "row 3 is wrong")
    assert not built.results.passed("hardware")
    built.results.save("hardware", {})
    assert (built.evidence, built.results.refutation) == ("hardware", None)


def write_table(folder, *entries):
    (folder / "tuning").mkdir(exist_ok=True)
    table = {"format": 1, "gpu": "H100", "target": "sm_90a", "entries": list(entries)}
    (folder / "tuning" / "h100.json").write_text(json.dumps(table))


def pin(tile_n, stages=3, **box):
    plan = {"backend": "gluon", "tile_m": 128, "tile_n": tile_n, "tile_k": 64, "stages": stages, "warps": 4}
    return {"recipe": "gemm", "pinned": True, "plan": plan, "ranges": [box]}


def test_tuned_plans_join_the_defaults_without_duplicates(tmp_path, options):
    recipes = [make_recipe(tmp_path)]
    build(recipes, options=options)
    write_table(tmp_path, pin(32, m=[1, 8]), pin(256, m=[9, 16]), pin(32, m=[17, 32], splits=2))
    for due in (["gemm sm_90a gluon 128x32x64_s3"], []):
        outcome = build(recipes, options=options)
        assert fresh(outcome) == due
        kernels = [built for built in outcome.kernels if built.plan.backend == "gluon"]
        tuned = [(built.plan.tile_n, [(box.m, box.rank) for box in binary_of(built).tuned]) for built in kernels]
        assert tuned == [(256, [((9, 16), 1)]), (16, []), (32, [((1, 8), 0), ((17, 32), 2)])]


def test_a_tuned_plan_that_has_come_to_spill_is_built_with_a_note(tmp_path, options):
    write_table(tmp_path, pin(256, m=[9, 16]))
    outcome = build([make_recipe(tmp_path, doc="spill when wide")], options=options)
    [tuned] = [built for built in outcome.kernels if built.tuned]
    assert (tuned.plan.tile_n, [box.m for box in binary_of(tuned).tuned]) == (256, [(9, 16)])
    assert not outcome.failures
    assert f"{tuned.name} may be slow: it spills 64 bytes of registers a thread" in outcome.notes


def test_a_pin_that_the_planner_refuses_is_an_error(tmp_path, options):
    write_table(tmp_path, pin(32, stages=99))
    with pytest.raises(RecipeError, match="too many stages"):
        build([make_recipe(tmp_path)], options=options)


def test_plans_are_answered_in_order(tmp_path, options):
    recipe = make_recipe(tmp_path, doc="spill when wide")
    wide, narrow = (Plan(HOPPER, "gluon", 128, tile_n, 64, 3, 4) for tile_n in (256, 64))
    plans = [narrow, wide, dataclasses.replace(wide, may_spill=True), narrow]
    results = build_plans([(recipe, plan) for plan in plans], options)
    assert [(type(each), each.plan) for each in results] == list(zip([Built, Failed, Built, Built], plans, strict=True))


def test_a_proxy_is_the_same_source_for_another_gpu(tmp_path, options):
    original = build([make_recipe(tmp_path)], [TARGETS["sm_80"]], options=options).kernels[0]
    [proxy] = build_proxies([original], HOPPER, options)
    assert proxy.plan.target == HOPPER
    code = [line for line in original.source.read_text().splitlines() if not line.startswith("#")]
    assert code
    assert proxy.source.read_text().splitlines() == code
    assert proxy.sha256 != original.sha256


def test_targets_with_the_same_code_share_a_proxy(tmp_path, options):
    kernels = build([make_recipe(tmp_path)], [TARGETS["sm_80"], TARGETS["sm_87"]], options=options).kernels
    proxies = build_proxies(kernels, HOPPER, options)
    assert len({kernel.binary for kernel in kernels}) == len(proxies) == 2 * len({proxy.binary for proxy in proxies})


def test_pruning_keeps_what_a_host_without_compilers_needs(tmp_path, options, fake_toolchain):
    build([make_recipe(tmp_path, "gone"), make_recipe(tmp_path, doc="older")], options=options)
    recipes = [make_recipe(tmp_path, doc="spill when wide")]
    assert build(recipes, options=options, prune=True).notes == [f"removed 8 unused kernels from {options.out}"]
    shutil.rmtree(options.out / "index")
    fake_toolchain.versions = {}
    assert fresh(build(recipes, options=options)) == []


def test_a_build_with_no_change_grows_in_step_with_the_job(tmp_path, options, fake_toolchain):
    fake_toolchain.extra_chains = 4
    recipes = [make_recipe(tmp_path, f"r{number}") for number in range(4)]
    assert len(fresh(build(recipes, options=options))) == 48
    start = time.process_time()
    assert len(build(recipes * 10, options=options).kernels) == 480
    assert time.process_time() - start < 1.5
