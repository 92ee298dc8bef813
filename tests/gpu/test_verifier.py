"""The verifier itself on a GPU: with PyTorch's own GEMM as the kernel, and with kernels that are launched wrongly."""

from dataclasses import replace

import pytest
import torch

from gemmforge.build.options import Options
from gemmforge.build.results import Results
from gemmforge.recipe.model import Size
from gemmforge.verify import expect, make_arguments
from gemmforge.verify.run import verify_kernels
from tests.support.inline import inline
from tests.support.prebuilt import TARGET, kernels_of

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("layer", ["integers", "random"])
def test_cublas_passes_unless_its_sums_are_narrowed(layer):
    recipe = inline()
    arguments = make_arguments(recipe, Size(1024, 1024, 4096), "cuda", layer=layer)
    expected = expect(recipe, arguments)
    out = torch.mm(arguments["a"], arguments["b"].T, out_dtype=torch.float32)
    verdict = expected.check(out)
    assert verdict.ok and (layer == "random" or verdict.exact == 1), str(verdict)
    assert not expected.check(out.bfloat16().float()).ok


def test_a_kernel_that_faults_fails_alone(tmp_path):
    sound = kernels_of("linear", TARGET.backends[0])[0]

    def with_null(name):
        """The same binary, given zero for one parameter. Its evidence goes to a folder of its own."""
        parameters = [replace(each, kind="null") if each.name == name else each for each in sound.launch.parameters]
        launch, folder = replace(sound.launch, parameters=tuple(parameters)), tmp_path / f"null_{name}"
        return replace(sound, launch=launch, source=folder / "kernel.py", results=Results(folder, ""))

    kernels = [with_null(name) for name in ("in_bias_pointer", "in_bias_extent0", "nothing")]
    faulty, wrong = verify_kernels(kernels, Options(tmp_path, jobs=1))
    assert "illegal" in faulty.problem.lower() and "elements are wrong" in wrong.problem
    assert [built.evidence for built in kernels] == ["compiled", "compiled", "hardware"]
