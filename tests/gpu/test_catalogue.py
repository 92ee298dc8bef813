import pytest

from gemmforge.recipe.model import Size
from gemmforge.verify import legal_size, make_arguments
from tests.support.handwritten import assert_matches, catalogue, run_handwritten, run_whole
from tests.support.machines import on_gpus


@on_gpus
@pytest.mark.parametrize("recipe", catalogue(), ids=lambda recipe: recipe.name)
def test_every_binary_matches_handwritten_pytorch(machine, recipe):
    kernels = machine.each_binary(recipe.name)
    size = legal_size(recipe, Size(333, 5400, 328, 3), aligned=True, chunks=2)  # past rope's last rotated column
    arguments = make_arguments(recipe, size, machine.device)
    wanted = run_handwritten(recipe, arguments)
    # Low-precision operands are accumulated in fewer bits, or dequantised to bf16.
    slack = 1e-4 if recipe.b.dtype.bits == 16 else 0.02
    for kernel in kernels:
        print(kernel.binaries[0].label)
        assert_matches(recipe, run_whole(kernel, recipe, arguments), wanted, slack)
