"""What a set's `beside` can name: another of our recipes, or a peer library that is installed.

Each prepares its own form of the arguments, which is not timed, and goes through as many sets of them as we do.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gemmforge.bench.measure import Contender, Refused, verified
from gemmforge.bench.problem import Arguments, Problem
from gemmforge.bench.product import dequantise
from gemmforge.build.store import Built
from gemmforge.recipe.model import Size
from gemmforge.runtime.integers import ceil_div, round_up

_HUMMING_FORMS = {
    "u4": {"dtype": "uint4", "group_size": 128, "has_zero_point": True},
    "e2m1": {"dtype": "float4e2m1", "group_size": 32, "scale_dtype": "float8e8m0"},
}


class Call(NamedTuple):
    launch: Callable[[], Any]
    result: Callable[[Any], Tensor]  # as ours would be, from what the launch returned


def other_recipe(kernels: Sequence[Built], ours: Problem) -> Contender:
    size = ours.size
    problem = Problem(ours.machine, kernels[0].recipe, Size(size.m, size.n, size.k, size.e))
    function, what, sha256 = verified(problem, kernels)
    return _in_turn([partial(function, **arguments) for arguments in problem.sets], what, sha256)


def deep_gemm(problem: Problem) -> Contender:
    """For blockwise fp8. Experts take its masked form, in which it fits its tiles to their rows."""
    import deep_gemm

    def column_major(scale: Tensor) -> Tensor:
        *experts, rows, blocks = scale.shape
        return scale.new_empty(*experts, blocks, round_up(rows, 4))[..., :rows].mT.copy_(scale)

    def dense(given: Arguments) -> Call:
        a, b = (given["a"], column_major(given["a_scale"])), (given["b"], given["b_scale"])
        out = given["a"].new_empty(problem.size.m, problem.size.n, dtype=torch.bfloat16)
        return Call(partial(deep_gemm.fp8_gemm_nt, a, b, out, compiled_dims="nk"), lambda _: out)

    def experts(given: Arguments) -> Call:
        counts = _counts(given)

        def padded(rows: Tensor) -> Tensor:
            stacked = rows.new_zeros(len(counts), round_up(max(counts), 128), rows.shape[1])
            for own, some in zip(stacked, rows[: sum(counts)].split(counts), strict=True):
                own[: len(some)] = some
            return stacked

        a, b = (padded(given["a"]), column_major(padded(given["a_scale"]))), (given["b"], given["b_scale"])
        out = a[0].new_empty(*a[0].shape[:2], problem.size.n, dtype=torch.bfloat16)
        rows = given["offsets"].new_tensor(counts), ceil_div(sum(counts), len(counts))
        launch = partial(deep_gemm.fp8_m_grouped_gemm_nt_masked, a, b, out, *rows)
        return Call(launch, lambda _: torch.cat([own[:count] for own, count in zip(out, counts, strict=True)]))

    prepared = experts if problem.recipe.stacks("b") else dense
    return _peer(problem, prepared, f"DeepGEMM {version('sgl-deep-gemm')}", most_error=0.01)


def humming(problem: Problem) -> Contender:
    """For int4 and mxfp4 weights. It quantises ours again, into its own order, so its results are only near ours."""
    from humming.layer import HummingLayer
    from humming.tune import get_heuristics_config

    size, grouped = problem.size, problem.recipe.stacks("b")
    kind = {"gemm_type": "grouped_contiguous" if grouped else "dense"}

    def prepared(given: Arguments) -> Call:
        options = {"num_experts": size.e, "pad_n_to_multiple": 256, "pad_k_to_multiple": 128} if grouped else {}
        with torch.device(given["a"].device):
            form = dict(_HUMMING_FORMS[problem.recipe.b.dtype.name])
            layer = HummingLayer(size.n, size.k, form, torch_dtype=torch.bfloat16, **options)
        layer.load_from_unquantized(dequantise(problem.recipe, "b", "b", given))
        layer.transform()
        # Its own choice for this M. Left to itself it would compile those for every M.
        ranges = get_heuristics_config(layer.humming_config, **kind)
        config = next(config for low, high, config in ranges if low < size.m <= high)
        starts = F.pad(given["offsets"], (1, 0)).long() if grouped else None
        launch = partial(layer, given["a"], expert_layout=starts, compute_config=kind, tuning_config=config)
        return Call(launch, lambda result: result)

    return _peer(problem, prepared, f"Humming {version('humming-kernels')}", most_error=0.15)


PEERS = {"DeepGEMM": deep_gemm, "Humming": humming}


def _counts(given: Arguments) -> list[int]:
    """The rows of each expert."""
    return list(F.pad(given["offsets"], (1, 0)).diff().tolist())


def _peer(problem: Problem, prepared: Callable[[Arguments], Call], what: str, most_error: float) -> Contender:
    """`most_error` is relative, in the 2-norm. It shows that the peer was given the same product."""
    calls, given = [prepared(arguments) for arguments in problem.sets], problem.sets[0]
    a, b = (dequantise(problem.recipe, side, side, given) for side in ("a", "b"))
    counts = _counts(given) if problem.recipe.stacks("b") else [len(a)]
    pairs = zip(a[: sum(counts)].split(counts), b.view(-1, *b.shape[-2:]), strict=True)
    wanted = torch.cat([rows.float() @ weight.float().T for rows, weight in pairs])
    got = calls[0].result(calls[0].launch())[: len(wanted)]
    error = float((got.float() - wanted).norm() / wanted.norm())
    if not error <= most_error:
        raise Refused(f"{what} is {error:.1%} from the product")
    return _in_turn([call.launch for call in calls], what)


def _in_turn(calls: Sequence[Callable[[], object]], what: str, sha256: str = "") -> Contender:
    turns = itertools.cycle(calls)
    return Contender(lambda *_: next(turns)(), what, sha256)
