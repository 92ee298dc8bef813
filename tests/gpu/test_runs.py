"""Splits and joins within runs. tests/plan/test_within.py runs the same recipes in the simulator."""

import pytest

from gemmforge.verify import check_function
from tests.support.machines import on_gpus
from tests.support.prebuilt import recipes, within_recipes


@on_gpus
@pytest.mark.parametrize("name", within_recipes())
def test_each_binary_agrees_with_the_reference(machine, name):
    for kernel in machine.each_binary(name):
        verdict = check_function(recipes()[name], kernel, kernel.binaries[0].launch, machine.device)
        assert verdict.ok, str(verdict)
