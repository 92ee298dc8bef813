"""`batch_invariant`, across all of a recipe's binaries."""

import pytest
import torch

from gemmforge.build.function import function_of
from gemmforge.recipe.model import Size
from gemmforge.verify import make_arguments
from gemmforge.verify.check import Checker
from gemmforge.verify.invariance import InvarianceChecker
from tests.support.prebuilt import INVARIANT, TARGET, invariant_kernels, kernels_of

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("backend", TARGET.backends)
@pytest.mark.parametrize("name", INVARIANT)
def test_every_binary_is_right_and_gives_a_row_the_same_bits(name, backend):
    kernels = invariant_kernels(name, backend)
    checker, invariance = Checker(kernels[0].recipe, "cuda"), InvarianceChecker(kernels[0].recipe, "cuda")
    for built in kernels:
        function = function_of([built])
        assert (verdict := checker.check(function, built.launch, stages=built.plan.stages)), f"{built.name}: {verdict}"
        assert not (failures := invariance.check(function, built.launch)), f"{built.name}: {failures[0]}"


def test_a_row_keeps_its_bits_at_a_models_sizes():
    kernels = [built for backend in TARGET.backends for built in invariant_kernels("linear_gelu", backend)]
    function = function_of(kernels)
    a, *rest = make_arguments(kernels[0].recipe, Size(5000, 1280, 8192), "cuda").values()
    whole = function(a, *rest)
    for m in (1, 7, 48, 160, 640, 2049):
        assert all(torch.equal(part, each[-m:]) for part, each in zip(function(a[-m:], *rest), whole, strict=True))


@pytest.mark.skipif(TARGET.name != "sm_90a", reason="only Hopper's kernels split K")
def test_the_check_sees_a_split_k():
    built = next(each for each in kernels_of("linear", "cutedsl") if each.launch.most_splits > 1)
    function, checker = function_of([built]), InvarianceChecker(built.recipe, "cuda")
    checker.check(function.pinned(splits=1), built.launch)
    assert checker.check(function.pinned(splits=2), built.launch)
