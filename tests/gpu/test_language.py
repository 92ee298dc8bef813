"""Every binary of the recipes that try one part of the language. tests/plan runs them in the simulator."""

import pytest

from gemmforge.verify import Checker
from tests.support.machines import on_gpus
from tests.support.prebuilt import language_recipes


@on_gpus
@pytest.mark.parametrize("name", language_recipes())
def test_each_binary_agrees_with_the_reference(machine, name):
    checker = Checker(language_recipes()[name], machine.device)
    for kernel in machine.each_binary(name):
        verdict = checker.check(kernel, kernel.binaries[0].launch)
        assert verdict.ok, str(verdict)
