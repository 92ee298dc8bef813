"""Derived kernels on the GPU, against float64 autograd of the reference."""

import pytest
import torch

from gemmforge.build.function import function_of, linked
from gemmforge.recipe.chain_sizes import Ties, sizes_of_steps
from gemmforge.recipe.model import Size
from gemmforge.verify import legal_size
from tests.support.gradients import GRADIENT_CASES, assert_right_gradients, catalogue_chains, draw
from tests.support.prebuilt import TARGET, chain_kernels, gradient_kernels

pytestmark = pytest.mark.gpu


def poison_free_memory():
    """So that a row which no kernel wrote shows, if a later one reads it."""
    blocks = [torch.full((1 << power,), torch.nan, device="cuda") for power in range(7, 22) for _ in range(6)]
    del blocks


@pytest.mark.parametrize(("make", "seed"), GRADIENT_CASES, ids=lambda each: getattr(each, "__name__", each))
def test_random(make, seed):
    compound = make(seed)
    function = linked(compound, [function_of([built]) for built in gradient_kernels(compound, seed)])
    for m, n, k in ((37, 40, 24), (300, 520, 136)):
        poison_free_memory()
        assert_right_gradients(function, compound, draw(compound, "cuda", m, n, k), exact=False)


@pytest.mark.parametrize("backend", TARGET.backends)
@pytest.mark.parametrize("compound", catalogue_chains(), ids=lambda each: each.name)
def test_the_catalogue(compound, backend):
    kernels, chain = chain_kernels([compound.chain], backend), compound.chain
    function = linked(
        compound, [function_of([x for x in kernels if x.recipe.name == each.name]) for each in compound.recipes]
    )
    experts = 1 if chain.first_product.recipe.problem == "dense" else 5
    for m in (1, 77, 1500):
        sizes = sizes_of_steps(chain, legal_size(chain.first_product.recipe, Size(m, 1040, 328, experts)), Ties(chain))
        for _ in range(2):  # the second call takes the fast path
            poison_free_memory()
            assert_right_gradients(function, compound, draw(compound, "cuda", sizes=sizes))
    if backend == TARGET.backends[0]:
        torch.compiler.reset()
        compiled = torch.compile(lambda **given: function(**given), fullgraph=True, dynamic=True)
        assert_right_gradients(compiled, compound, draw(compound, "cuda", sizes=sizes))
