"""The verifier, proven on kernels with one planted fault each."""

from dataclasses import dataclass, replace

import pytest
import torch

from gemmforge.recipe.model import Size
from gemmforge.runtime.launch import Launch
from gemmforge.verify import Checker, bounds, check_call, check_function, expect, make_arguments, poison
from gemmforge.verify.cases import cases_for
from tests.support.inline import group, inline, scaled, tensor

TILE, STEP, STAGES = 32, 16, 3
LAUNCH = Launch((), (), (TILE, TILE, STEP), most_splits=4)
RECIPE = inline(
    "out = acc * scale + bias",
    inputs={"scale": tensor("f32", "m"), "bias": tensor("bf16", "n")},
    outputs={"out": "bf16"},
)


@dataclass(frozen=True)
class Kernel:
    """RECIPE in f32, tile by tile."""

    fault: str = ""
    splits: int = 1
    most_clusters: int = 99

    def pinned(self, splits, most_clusters, **_):
        return replace(self, splits=splits or 1, most_clusters=most_clusters or 99)

    def __call__(self, a, b, scale, bias, out):
        (m, k), n = a.shape, len(b)
        if self.fault == "reads past K" and k:
            a, b = (x.as_strided((len(x), k + 1), x.stride()) for x in (a, b))
        depth = {
            "dropped K tail": k // STEP * STEP,
            "pipeline wraps wrongly": min(k, STEP * STAGES),
            "split loses a step": k if self.splits == 1 else k - STEP,
        }.get(self.fault, a.shape[1])
        acc = a[:, :depth].float() @ b[:, :depth].float().T
        if self.fault == "bf16 accumulator":
            acc = acc.bfloat16().float()
        if self.fault == "swapped axis":
            scale = scale[torch.arange(n) % m][None, :]
        else:
            scale = scale[(torch.arange(m) ^ (self.fault == "wrong scale index") * 8).clamp(max=m - 1), None]
        if self.fault == "nothing written" or (self.fault == "skips K = 0" and not k):
            return
        corners = [(row, col) for row in range(0, m, TILE) for col in range(0, n, TILE)]
        for index, (row, col) in enumerate(corners):
            tile = slice(row, row + TILE), slice(col, col + TILE)
            if self.fault == "accumulator not cleared" and index >= self.most_clusters:
                acc[tile] += acc[0, 0]
            if not (self.fault == "skipped tile" and index == 1):
                out[tile] = acc[tile] * scale.expand(m, n)[tile] + bias[tile[1]].float()
        if self.fault == "one step off":
            out.view(torch.int16)[-1, -1] += 1
        if self.fault in ("stores past N", "stores past M"):
            beyond = n if self.fault == "stores past N" else m * out.stride(0)
            out.as_strided((), (), out.storage_offset() + beyond).fill_(torch.nan)


@pytest.fixture(scope="module")
def checker():
    return Checker(RECIPE, "cpu")


def test_a_right_kernel_passes(checker):
    verdict = checker.check(Kernel(), LAUNCH, "tiny", STAGES)
    assert verdict.ok and verdict.unbounded == 0 and verdict.exact > 0.95, verdict


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("skipped tile", ["256 of them never written", "rows: 32 of 35: 0-31", "columns: 8 of 40: 32-39"]),
        ("dropped K tail", ["M=35 N=40 K=56, integers", "output `out`", "must be"]),
        ("pipeline wraps wrongly", ["K=56", "right: M=31 N=8 K=40, identity"]),
        ("split loses a step", ["splits=2: output", "right: M=35 N=40 K=56, integers, splits=1"]),
        ("accumulator not cleared", ["most_clusters=1: output"]),
        ("swapped axis", ["elements are wrong"]),
        ("wrong scale index", ["elements are wrong"]),
        ("bf16 accumulator", ["elements are wrong"]),
        ("one step off", ["1 of 1,400 elements", "[34, 39] is"]),
        ("nothing written", ["1,400 of them never written", "rows: all 35"]),
        ("skips K = 0", ["K=0, integers, its own grid: output"]),
        ("reads past K", ["is nan"]),
        ("stores past N", ["1 elements were written outside", "places along those lines: 1 of 128: 40"]),
        ("stores past M", ["written outside", ": 35\n"]),
    ],
)
def test_a_fault_is_found_and_described(checker, fault, words):
    verdict = checker.check(Kernel(fault), LAUNCH, "tiny", STAGES)
    assert not verdict.ok
    assert all(word in str(verdict) for word in words), verdict


def test_an_error_names_its_case():
    def kernel(**_):
        raise RuntimeError("an illegal address")

    with pytest.raises(RuntimeError) as raised:
        check_function(RECIPE, kernel, LAUNCH, "cpu", "tiny", STAGES)
    assert "M=35 N=40 K=56" in raised.value.__notes__[0]


def test_the_cases_for_a_gpu_follow_the_launch():
    launch = Launch((), (), (128, 256, 64), cluster=(2, 1), most_splits=8, shared_bytes=220_000)
    cases = cases_for(RECIPE, launch, "quick")
    sizes, grids = [case.size for case, _ in cases], [grid for _, grids in cases for grid in grids]
    assert {0, 1, 8} <= {size.k for size in sizes} and {case.aligned for case, _ in cases} == {True, False}
    assert any(size.m > 256 and size.m % 128 and size.n % 256 and size.k > 5 * 64 and size.k % 64 for size in sizes)
    assert {2, 3, 8} <= {grid.splits for grid in grids} and 1 in {grid.most_clusters for grid in grids}


def test_a_wrong_index_into_block_scales():
    recipe = inline(a=scaled("e4m3", "f32", 1, 128), b=scaled("e4m3", "f32", 128, 128), outputs={"out": "bf16"})
    arguments = make_arguments(recipe, Size(8, 256, 1024), "cpu", layer="integers")

    def kernel(a, b, a_scale, b_scale):
        b_scale = b_scale.repeat_interleave(128, 0).repeat_interleave(128, 1)
        return ((a.float() * a_scale.repeat_interleave(128, 1)) @ (b.float() * b_scale).T).bfloat16()

    expected = expect(recipe, arguments)
    assert expected.check(kernel(**arguments)).ok
    assert not expected.check(kernel(**arguments | {"a_scale": arguments["a_scale"].roll(1, 1)})).ok


def test_a_zeroed_row_in_a_large_call(monkeypatch):
    monkeypatch.setattr(bounds, "_BLOCK_ELEMENTS", 10_000)
    recipe = inline(outputs={"out": "bf16"})
    arguments = make_arguments(recipe, Size(300, 128, 4096), "cpu")
    result = (arguments["a"].float() @ arguments["b"].float().T).bfloat16()
    expected = expect(recipe, arguments)
    assert expected.check(result).ok
    result[222] = 0
    assert "rows: 1 of 300: 222" in str(expected.check(result))
    assert not expected.check(poison(result)).ok


def test_padding_that_counts_in_a_partial_group():
    recipe = inline("out = amax(acc - 9, g)", groups={"g": group("n", 32)})

    def kernel(a, b, out):
        shifted = torch.nn.functional.pad(a.float() @ b.float().T - 9, (0, -len(b) % 32))
        out.copy_(shifted.unflatten(1, (-1, 32)).amax(2))

    assert "columns: 1 of 2: 1" in str(check_function(recipe, kernel, LAUNCH, "cpu", "tiny", STAGES))


def test_a_row_that_no_expert_owns_must_stay_unwritten():
    def kernel(a, b, offsets, out):
        experts = torch.bucketize(torch.arange(len(a)), offsets, right=True).clamp(max=len(b) - 1)
        out.copy_(torch.einsum("mk,mnk->mn", a.float(), b[experts].float()))

    verdict = check_function(inline(problem="ragged_m"), kernel, LAUNCH, "cpu", "tiny", STAGES)
    assert verdict.failures and all("written outside" in failure.problem for failure in verdict.failures)


def test_a_check_that_cannot_fail_does_not_pass():
    recipe = inline("out = 1 / (acc - acc)")
    arguments = make_arguments(recipe, Size(4, 4, 64), "cpu")
    verdict = check_call(recipe, arguments, torch.zeros(4, 4))
    assert not verdict.failures and not verdict.ok and verdict.unbounded == 1
    assert "`out` cannot be checked" in str(verdict)


@pytest.mark.parametrize("dtype", ["e2m1", "u4", "i8", "i64", "bool", "e8m0", "e5m2"])
def test_poison_fails_in_every_dtype(dtype):
    recipe = inline("out = abs(acc) * 3" + " > 1" * (dtype == "bool"), outputs={"out": dtype})
    assert "never written" in str(check_function(recipe, lambda **_: None, LAUNCH, "cpu", "tiny", STAGES))
