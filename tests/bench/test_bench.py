"""The `bench` verb, from the command line down to the worker, on a fake GPU."""

import json
import shutil
import xml.etree.ElementTree as ET

import pytest
from click.testing import CliRunner

from gemmforge.bench.machine import HostClock
from gemmforge.bench.measure import BenchTask
from gemmforge.bench.problem import Problem
from gemmforge.bench.results import load_result
from gemmforge.bench.run import Bench
from gemmforge.bench.timing import Method, race
from gemmforge.build.builder import build_plans
from gemmforge.build.options import Options
from gemmforge.cli import main
from gemmforge.recipe.model import Size
from tests.support import fake_machine as fake
from tests.support.fake_machine import FakeMachine, plan
from tests.support.fake_toolchain import make_recipe, write_recipe

SHAPES = "[{m: 16, n: 32, k: 32}, {m: 200, n: 32, k: 32}]"


@pytest.fixture
def bench(tmp_path):
    write_recipe(tmp_path / "recipes", "fused", epilogue="out = relu(acc) * 2", shapes=SHAPES)

    def invoke(*arguments):
        words = ["bench", tmp_path / "recipes", "--out", tmp_path / "out", "--jobs", 1, *arguments]
        return CliRunner().invoke(main, [*map(str, words)], catch_exceptions=False)

    return invoke


def test_all_contenders_are_timed_and_tied_to_their_binaries(bench, fake_toolchain, monkeypatch, tmp_path):
    fake.install(fake_toolchain, monkeypatch)
    ran = bench("--json", "--host", "--seconds", 0.1)
    assert ran.exit_code == 0, ran.output
    path = tmp_path / "out/bench/result.json"
    assert json.loads(ran.stdout) == json.loads(path.read_text())

    small, large, host = load_result(path).rows
    times = {name: figure.microseconds for name, figure in small.figures.items()}
    expected = {"ours": 1740, "cutedsl": 1740, "gluon": 1914, "bare": 2000, "eager": 6000, "compile": 4000}
    assert times == pytest.approx(expected)
    assert large.ratio("ours") == pytest.approx(1900 / 2000)
    assert small.figures["ours"].sha256 == small.figures["cutedsl"].sha256 != small.figures["gluon"].sha256
    assert list(host.figures) == ["ours", "ours, new addresses", "ours, torch.ops", "torch.mm"]
    page = (tmp_path / "out/bench/report.html").read_text()
    ET.fromstring(page[page.index("<svg") : page.index("</svg>") + 6])
    assert "0.870" in page

    # The same kernels are no regression. Slower ones are, and stored results compare without a GPU.
    old = path.rename(tmp_path / "old.json")
    assert bench("--from", old, "--against", old).exit_code == 0
    fake.install(fake_toolchain, monkeypatch, [plan(tile_m=512)])
    shutil.rmtree(tmp_path / "out/index")  # it notices a change to the real planner only
    slower = bench("--against", old, "--backend", "cutedsl", "--size", "16x32x32", "--no-pytorch")
    assert slower.exit_code == 1
    assert "fused 16 x 32 x 32, ours over bare: was 0.870, is 1.062" in slower.stderr


def test_several_weights_terms_totals_and_a_cache_write_are_timed(bench, fake_toolchain, monkeypatch, tmp_path):
    (tmp_path / "recipes/fused.yaml").write_text(
        """
        a: bf16
        b: {dtype: bf16, parts: [wq, wk]}
        terms: 2
        inputs: {slot: {shape: [m], dtype: i64}}
        groups: {whole: {axis: n, size: all}}
        epilogue: q, k = parts(acc); peak = amax(acc, whole)
        outputs: {q: bf16, k: {dtype: bf16, scatter: slot}, peak: f32}
        shapes: [{m: 16, n: [48, 16], k: [32, 8]}]
        """
    )
    fake.install(fake_toolchain, monkeypatch)
    ran = bench("--host", "--seconds", 0.1, "--size", "16x128x32")
    assert ran.exit_code == 0, ran.output
    row, host = load_result(tmp_path / "out/bench/result.json").rows
    assert (row.size.widths, row.flops) == ((96, 32), 2 * 16 * 128 * 40)
    assert {"ours", "eager", "compile"} <= set(row.figures) and len(host.figures) == 4


@pytest.mark.parametrize(
    ("behaviour", "words"),
    [
        (fake.WRONG, "wrong results"),
        (fake.LAZY, "wrong results"),
        (fake.EMPTY, "beyond the chip's"),
        (fake.RAISES, "CUDA_ERROR_INVALID_VALUE"),
        (fake.DIES, "died"),
    ],
)
def test_a_bad_kernel_gets_no_figure_and_the_others_keep_theirs(
    fake_toolchain, monkeypatch, tmp_path, behaviour, words
):
    fake.install(fake_toolchain, monkeypatch)
    recipe = make_recipe(tmp_path)
    kernels = build_plans([(recipe, plan()), (recipe, plan(stages=behaviour, backend="gluon"))], Options(tmp_path, 1))
    with Bench(Method(0.02), "", FakeMachine) as run:
        row = run.measure(BenchTask(tuple(kernels), Size(16, 32, 32), pytorch=False))
    assert set(row.figures) == {"ours", "cutedsl", "bare"}
    assert words in row.failures["gluon"]
    assert row.failed


def test_a_lost_row_leaves_the_others(bench, fake_toolchain, monkeypatch, tmp_path):
    fake.install(fake_toolchain, monkeypatch, [plan(stages=fake.WRONG_WHEN_RAGGED)])
    ran = bench("--backend", "cutedsl", "--no-pytorch", "--size", "9,32,32", "--size", "16,32,32", "--seconds", 0.02)
    assert ran.exit_code == 1
    assert [row.failed for row in load_result(tmp_path / "out/bench/result.json").rows] == [True, False]


def test_without_a_gpu_it_says_what_it_needs(bench, fake_toolchain, tmp_path):
    ran = bench()
    assert ran.exit_code == 1
    assert "`bench` needs a GPU" in ran.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "words", [["--size", "1,2"], ["--size", "0,8,8"], ["--size", "8,8,8,2"], ["--only", "fusde"], ["--seconds", "nan"]]
)
def test_a_bad_call_is_refused(bench, fake_toolchain, words):
    assert bench(*words).exit_code == 2


def test_a_time_beyond_the_chip_is_refused(tmp_path):
    machine = FakeMachine.__new__(FakeMachine)
    square, flat = (Problem(machine, make_recipe(tmp_path), size) for size in (Size(8, 8, 8), Size(1, 1024, 1024)))
    square.size = Size(4096, 4096, 4096)  # 139 µs at 989 TFLOP/s
    assert "989 TFLOP/s" in square.fault_of_time(135)
    assert square.fault_of_time(142) == ""
    assert "3.35 TB/s" in flat.fault_of_time(0.6)
    assert flat.fault_of_time(0.65) == ""


def test_precompiling_runs_nothing(fake_toolchain, tmp_path, monkeypatch):
    import torch
    from torch._inductor import compile_fx

    from gemmforge.bench.machine import Machine

    compiled = []
    monkeypatch.setattr(compile_fx, "compile_fx", lambda graph, inputs: compiled.append(graph))
    machine = Machine.__new__(Machine)
    machine.device = torch.device("cpu")
    kernels = build_plans([(make_recipe(tmp_path, epilogue="out = gelu(acc)"), plan())], Options(tmp_path, 1))
    list(BenchTask(tuple(kernels), Size(16, 32, 32)).precompile(machine))
    assert len(compiled) == 1
    assert "gelu" in compiled[0].code


def test_the_host_clock_tells_cheap_calls_from_dear_ones():
    calls = {"cheap": lambda: sum(range(100)), "dear": lambda: sum(range(1000))}
    timings = race(calls, [()], Method(0.1), clock=HostClock(lambda: None)).timings
    assert timings["dear"].microseconds > 3 * timings["cheap"].microseconds
