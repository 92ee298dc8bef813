"""On Hopper: the CuTeDSL kernel for mma.sync as it is, and that for tcgen05 with its own instructions in software."""

import pytest

from gemmforge.build.function import function_of
from gemmforge.build.options import Options
from gemmforge.build.store import Built
from gemmforge.verify import check_function
from tests.support.cutedsl_families import CASES, FAULTS, FAULTY_CASE, HOST, for_hopper
from tests.support.prebuilt import OUT, TARGET

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(TARGET != HOST, reason=f"needs {HOST}")]


def verdict_on(case, fault=None):
    [built] = for_hopper([case], Options(OUT / "tests"), fault)
    assert isinstance(built, Built), str(built)
    return check_function(built.recipe, function_of([built]), built.launch, "cuda:0", stages=built.plan.stages)


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case)))
def test_it_agrees_with_the_reference(case):
    verdict = verdict_on(case)
    assert verdict.ok, str(verdict)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_around_the_software_instructions_shows(fault):
    assert not verdict_on(FAULTY_CASE, fault).ok
