import functools

import pytest

from gemmforge.build.function import function_of
from gemmforge.build.store import Built
from gemmforge.verify import Checker
from tests.support.prebuilt import SEEDS, TARGET, epilogue_only_kernels, random_kernels

pytestmark = pytest.mark.gpu

checker_of = functools.lru_cache(maxsize=1)(Checker)  # both backends share a recipe's cases


@pytest.mark.parametrize("backend", TARGET.backends)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_recipe_agrees_with_the_reference(seed, backend):
    (built,) = random_kernels(seed, [backend])
    verdict = checker_of(built.recipe, "cuda:0").check(function_of([built]), built.launch, stages=built.plan.stages)
    assert verdict.ok, f"{built.name}: {verdict}\n{built.recipe.text}"


@pytest.mark.skipif(TARGET.family != "wgmma", reason="only Hopper has a kernel with no mainloop")
@pytest.mark.parametrize("turn", range(5))
def test_random_recipes_that_do_not_read_acc_agree_with_the_reference(turn):
    kernels = epilogue_only_kernels(SEEDS[turn:100:5])
    assert kernels
    for built in kernels:
        assert isinstance(built, Built), str(built)
        verdict = Checker(built.recipe, "cuda:0").check(function_of([built]), built.launch, stages=built.plan.stages)
        assert verdict.ok, f"{built.name}: {verdict}\n{built.recipe.text}"
