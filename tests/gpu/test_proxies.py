"""The Gluon kernel for mma.sync, compiled for the local GPU and run there."""

import pytest

from gemmforge.build.function import function_of
from gemmforge.build.options import Options
from gemmforge.build.store import Built
from gemmforge.verify import check_function
from gemmforge.verify.run import verify_kernels
from tests.support.families import PROXIES, linear_for_mma_sync, proxies
from tests.support.prebuilt import OUT, TARGET

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(TARGET.vendor != "nvidia", reason="needs an NVIDIA GPU")]


def test_verify_earns_proxy_evidence_for_each_target():
    options = Options(OUT / "tests", jobs=1)
    kernels, _ = linear_for_mma_sync(options, TARGET)
    assert not verify_kernels(kernels, options, simulate=False)
    evidence = {built.plan.target.name: built.evidence for built in kernels if built.plan.target != TARGET}
    assert len(evidence) >= 3
    assert set(evidence.values()) == {"proxy"}


@pytest.mark.parametrize("case", PROXIES, ids=lambda case: "-".join(map(str, case)))
def test_it_agrees_with_the_reference(case):
    [built] = proxies([case], Options(OUT / "tests"), TARGET)
    assert isinstance(built, Built), str(built)
    verdict = check_function(built.recipe, function_of([built]), built.launch, "cuda:0", stages=built.plan.stages)
    assert verdict.ok, f"{verdict}\n{built.recipe.text}"
