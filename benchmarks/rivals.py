"""What a set's `beside` can name: another of our recipes, or a peer library that is installed.

Each prepares its own form of the arguments, which is not timed, and goes through as many sets of them as we do.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version

import torch
from torch import Tensor

from gemmforge.bench.measure import Contender, Refused, verified
from gemmforge.bench.problem import Arguments, Problem
from gemmforge.bench.product import dequantise
from gemmforge.build.store import Built
from gemmforge.recipe.model import Size
from gemmforge.runtime.integers import round_up

Call = Callable[[], Tensor]


def other_recipe(kernels: Sequence[Built], ours: Problem) -> Contender:
    size = ours.size
    problem = Problem(ours.machine, kernels[0].recipe, Size(size.m, size.n, size.k, size.e))
    function, what, sha256 = verified(problem, kernels)
    return _in_turn([partial(function, **arguments) for arguments in problem.sets], what, sha256)


def deep_gemm(problem: Problem) -> Contender:
    """For `fp8_blockwise`."""
    import deep_gemm

    def prepared(given: Arguments) -> Call:
        rows, blocks = given["a_scale"].shape
        scale = given["a_scale"].new_empty(blocks, round_up(rows, 4))[:, :rows].T.copy_(given["a_scale"])
        out = scale.new_empty(rows, problem.size.n, dtype=torch.bfloat16)

        def call() -> Tensor:
            deep_gemm.fp8_gemm_nt((given["a"], scale), (given["b"], given["b_scale"]), out, compiled_dims="nk")
            return out

        return call

    return _peer(problem, prepared, f"DeepGEMM {version('sgl-deep-gemm')}", most_error=0.01)


def humming(problem: Problem) -> Contender:
    """For `w4a16`. It quantises our weights again, into its own order, so its results are only near ours."""
    from humming.layer import HummingLayer

    def prepared(given: Arguments) -> Call:
        form = {"dtype": "uint4", "group_size": 128, "has_zero_point": True}
        layer = HummingLayer(problem.size.n, problem.size.k, form, torch_dtype=torch.bfloat16).cuda()
        layer.load_from_unquantized(dequantise(problem.recipe, "b", "b", given))
        layer.transform()
        return partial(layer, given["a"])

    return _peer(problem, prepared, f"Humming {version('humming-kernels')}", most_error=0.15)


PEERS = {"DeepGEMM": deep_gemm, "Humming": humming}


def _peer(problem: Problem, prepared: Callable[[Arguments], Call], what: str, most_error: float) -> Contender:
    """`most_error` is relative, in the 2-norm. It shows that the peer was given the same product."""
    calls = [prepared(arguments) for arguments in problem.sets]
    a, b = (dequantise(problem.recipe, side, side, problem.sets[0]).float() for side in ("a", "b"))
    wanted = a @ b.T
    error = float((calls[0]().float() - wanted).norm() / wanted.norm())
    if not error <= most_error:
        raise Refused(f"{what} is {error:.1%} from the product")
    return _in_turn(calls, what)


def _in_turn(calls: Sequence[Callable[[], object]], what: str, sha256: str = "") -> Contender:
    turns = itertools.cycle(calls)
    return Contender(lambda *_: next(turns)(), what, sha256)
