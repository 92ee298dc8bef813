import sys
import xml.etree.ElementTree as ET
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import benchmarks.__main__ as command
from benchmarks import publish, rivals
from benchmarks.limits import judge
from benchmarks.suite import FOLDER, load_suite
from gemmforge.bench.measure import Refused
from gemmforge.bench.quack import CHECKS
from gemmforge.bench.results import Figure, Row, load_result
from gemmforge.oracle import reference_function
from gemmforge.paths import RECIPES
from gemmforge.recipe.load import find_recipe_files, load_recipes
from gemmforge.recipe.model import Size
from gemmforge.verify import make_arguments
from tests.support import fake_machine as fake
from tests.support.prebuilt import recipes

SUITE = {one.name: one for one in load_suite()}


def rows(name, **times):
    figures = {contender: Figure(time, 0, 5) for contender, time in {"bare": 100, **times}.items()}
    return [Row(row.recipe, "", row.size, name, figures=dict(figures)) for row in SUITE[name].rows]


def holds(name, measured):
    return [verdict.holds for verdict in judge(SUITE[name], measured)]


def test_the_usual_sets_name_real_recipes_and_only_untuned_sizes_are_outside_their_shapes():
    files = find_recipe_files([RECIPES, FOLDER / "recipes"])
    recipes = {recipe.name: recipe for file in files for recipe in load_recipes(file)}
    tuned = {size for recipe in recipes.values() for size in recipe.shapes}
    for name in ("Large", "Small M", "Fused"):
        assert all(row.size in recipes[row.recipe].shapes for row in SUITE[name].rows)
    assert len({row.size for row in SUITE["Untuned"].rows} - tuned) == 10
    assert {row.quack for one in SUITE.values() for row in one.rows} == {"", *CHECKS}


def test_limits_on_each_size_and_on_the_geomean():
    assert holds("Small M", rows("Small M", ours=96)) == [True, True]
    assert holds("Small M", rows("Small M", ours=98)) == [True, False]
    one_slow = rows("Small M", ours=90)
    one_slow[3].figures["ours"] = Figure(106, 0, 5)
    assert holds("Small M", one_slow) == [False, True]
    assert holds("Large", rows("Large", cutedsl=104, gluon=98)) == [False, True, True]


def test_a_workload_may_have_its_own_bound():
    measured = rows("Fused", ours=100, compile=116, quack=100)
    measured[0].figures["ours"] = Figure(109, 0, 5)
    assert holds("Fused", measured) == [True, True, True, False, False, False]
    assert [each.reached for each in judge(SUITE["Fused"], measured)[:2]] == ["worst 1.000", "worst 1.090"]
    measured[2].figures["ours"] = Figure(104, 0, 5)
    assert holds("Fused", measured)[0] is False


def test_a_limit_may_cover_only_few_rows():
    measured = rows("Layer", ours=90, compile=100, **{"ours, checkpoint": 89})
    measured[2].figures["ours, checkpoint"] = Figure(91, 0, 5)
    assert holds("Layer", measured) == [True, True]
    measured[1].figures["ours, checkpoint"] = Figure(91, 0, 5)
    assert holds("Layer", measured) == [True, False]


def test_a_missing_figure_never_passes():
    assert holds("Small M", rows("Small M", ours=50)[1:]) == [False, False]
    assert holds("Fused", rows("Fused", ours=50, compile=100)) == [True, True, True, False, False, False]
    assert holds("Large", []) == [False] * 3


@pytest.fixture
def small_suite(fake_toolchain, monkeypatch, tmp_path):
    def shrunk(one):
        return replace(
            one, rows=tuple(replace(row, size=Size(m, 128, 16)) for row, m in zip(one.rows, (8, 1024), strict=False))
        )

    fake.install(fake_toolchain, monkeypatch)
    monkeypatch.setattr("gemmforge.plan.tables.table_folder", lambda _: tmp_path / "tuning")  # not the real card's
    for module in (command, publish):
        monkeypatch.setattr(module, "load_suite", lambda: [shrunk(one) for one in SUITE.values() if not one.layers])
    monkeypatch.setattr(command.Bench, "precompile", lambda *_: None)


def invoke(main, *words):
    return CliRunner().invoke(main, [*map(str, words)], catch_exceptions=False)


def test_the_suite_runs_and_its_result_is_published(small_suite, tmp_path):
    ran = invoke(command.main, "--out", tmp_path, "--seconds", 0.01)
    assert ran.exit_code == 1
    assert "worst 1.430; over at 1 of 2 sizes" in ran.stdout
    path = tmp_path / "bench/suite.json"
    sets = load_result(path).sets()
    assert list(sets) == [name for name, one in SUITE.items() if not (one.on_request or one.layers)]
    assert [row.runs for row in sets["Small M"]] == [1, 3]
    assert not any(row.failures for rows in sets.values() for row in rows)
    assert invoke(command.main, "--out", tmp_path, "--set", "host cost", "--result", tmp_path / "h.json").exit_code == 0

    page, picture = tmp_path / "page.md", tmp_path / "plot.svg"
    page.write_text("Before\n")
    assert invoke(publish.main, path, "--page", page).exit_code == 2
    page.write_text("Before\n<!-- figures -->\nstale\n<!-- end of figures -->\nAfter\n")
    assert invoke(publish.main, path, tmp_path / "h.json", "--page", page, "--plot", picture).exit_code == 0
    text = page.read_text()
    assert text.startswith("Before\n")
    assert text.endswith("-->\nAfter\n")
    assert "stale" not in text
    assert all(words in text for words in (fake.GPU, "steady", "0.870", "MISSED"))
    assert invoke(publish.main, tmp_path / "h.json", "--page", page).exit_code == 0
    assert page.read_text() == text  # sets that the result lacks keep their tables
    assert "1024 x 128 x 16: 1.430" in "".join(ET.parse(picture).getroot().itertext())
    fused = replace(load_result(path), rows=sets["Fused"])
    assert "linear_gelu 8 x 128 x 16" in "".join(ET.fromstring(publish.headline(fused)).itertext())


def test_another_recipe_is_timed_beside_ours(small_suite, monkeypatch, tmp_path):
    one = SUITE["LoRA"]
    row = replace(one.rows[0], size=replace(one.rows[0].size, m=8, n=128, k=16))
    monkeypatch.setattr(command, "load_suite", lambda: [replace(one, rows=(row,))])
    ran = invoke(command.main, "--out", tmp_path, "--seconds", 0.01, "--all")
    (measured,) = load_result(tmp_path / "bench/suite.json").rows
    assert (set(measured.figures), measured.failures) == ({"ours", "linear", "bare"}, {})
    assert "8 x 128 x 16+16" in ran.stdout


def test_a_peer_is_timed_only_if_it_gives_the_product(monkeypatch):
    recipe, given = recipes()["fp8_blockwise"], []
    sets = [make_arguments(recipe, Size(5, 128, 256), "cpu", seed) for seed in range(2)]
    problem = SimpleNamespace(recipe=recipe, size=Size(5, 128, 256), sets=sets)

    def multiply(a, b, out, compiled_dims, gain):
        given.append(a)
        out.copy_(gain * reference_function(recipe)(a[0], b[0], a_scale=a[1], b_scale=b[1]))

    monkeypatch.setattr(rivals, "version", lambda _: "1")
    monkeypatch.setitem(sys.modules, "deep_gemm", SimpleNamespace(fp8_gemm_nt=partial(multiply, gain=1)))
    contender = rivals.deep_gemm(problem)
    contender.call(), contender.call()
    assert [(a is each["a"], scale.stride()) for (a, scale), each in zip(given[1:], sets, strict=True)] == [
        (True, (1, 8))
    ] * 2
    monkeypatch.setitem(sys.modules, "deep_gemm", SimpleNamespace(fp8_gemm_nt=partial(multiply, gain=1.05)))
    with pytest.raises(Refused, match="from the product"):
        rivals.deep_gemm(problem)


def test_without_a_gpu_the_suite_builds_its_kernels(small_suite, fake_toolchain, tmp_path):
    fake_toolchain.local = None
    ran = invoke(command.main, "--out", tmp_path, "--set", "Untuned")
    assert (ran.exit_code, "needs a GPU" in ran.stderr) == (1, True)
    assert list((tmp_path / "kernels/untuned").iterdir())
