import functools

import pytest

from gemmforge.build.function import function_of
from gemmforge.verify import Checker
from tests.support.prebuilt import SEEDS, TARGET, random_kernels

pytestmark = pytest.mark.gpu

checker_of = functools.lru_cache(maxsize=1)(Checker)  # both backends share a recipe's cases


@pytest.mark.parametrize("backend", TARGET.backends)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_recipe_agrees_with_the_reference(seed, backend):
    (built,) = random_kernels(seed, [backend])
    verdict = checker_of(built.recipe, "cuda:0").check(function_of([built]), built.launch, stages=built.plan.stages)
    assert verdict.ok, f"{built.name}: {verdict}\n{built.recipe.text}"
