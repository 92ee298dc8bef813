"""Seeded random recipes on Hopper, in the simulator. tests/gpu runs the same seeds, and many more, on the card."""

import pytest

from gemmforge.backends.render import render
from gemmforge.targets import BACKENDS, TARGETS
from tests.support.samples import random_chain
from tests.support.simulated import assert_simulates

HOPPER = TARGETS["sm_90a"]


@pytest.mark.parametrize("seed", [0, 1, 2, 4, 11, 13])
def test_the_source_agrees_with_the_reference(seed):
    chain = random_chain(seed, HOPPER, "gluon")
    assert_simulates(chain.recipe, chain.plans[0])


def test_no_valid_recipe_is_refused():
    for seed in range(60):
        chain = random_chain(seed, HOPPER, BACKENDS[seed % 2])
        assert "def kernel(" in render(chain.recipe, chain.plans[0]).text
