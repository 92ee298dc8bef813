"""The gates, on planted facts."""

import dataclasses

import pytest

from gemmforge.build.facts import BinaryFacts, hsaco_facts, is_serialized
from gemmforge.build.gates import objections
from gemmforge.plan.plan import Plan
from gemmforge.runtime.launch import Launch, Parameter
from gemmforge.targets import TARGETS
from tests.support.fake_compiler import ASSEMBLY

PLAN = Plan(TARGETS["sm_90a"], "gluon", 128, 128, 64, 3, 4)
MAP, SIZE, POINTER = (
    Parameter("a", "tensor_map", "tensor_map"),
    Parameter("m", "size", "i32"),
    Parameter("out", "pointer", "pointer"),
)
LAUNCH = Launch((), (MAP, SIZE, POINTER), (128, 128, 64), entry="gemm", threads=384, shared_bytes=227 * 1024)
# On Hopper, parameters start at 0x210, so the first tensor map lies 48 bytes in.
FACTS = BinaryFacts(["gemm"], 168, 0, 0, 384, [[48, 128], [176, 4], [184, 8]], 0x210, [])


def test_a_sound_binary_passes():
    assert objections(FACTS, PLAN, LAUNCH) == []


@pytest.mark.parametrize(
    ("facts", "launch", "reason"),
    [
        ({"spilled_bytes": 8}, {}, "spills 8 bytes"),
        ({"static_shared_bytes": 16}, {}, "needs 232464 bytes of shared memory"),
        ({"missing": ["HGMMA"]}, {}, "no instruction like HGMMA"),
        ({"illegal_copy": True}, {}, "illegal copy"),
        ({"serialized_mma": True}, {}, "serialized"),
        ({}, {"entry": "other"}, "no entry point 'other'"),
        ({}, {"threads": 256}, "CTAs of 384 threads"),
        ({}, {"parameters": (MAP, SIZE)}, "takes 3 parameters"),
        ({}, {"parameters": (MAP, POINTER, SIZE)}, "parameter out has 4 bytes"),
        ({"parameters": [[0, 128], [128, 4], [136, 8]]}, {}, "parameter a has 128 bytes at offset 0"),
    ],
)
def test_each_fault_is_objected_to(facts, launch, reason):
    [objection] = objections(dataclasses.replace(FACTS, **facts), PLAN, dataclasses.replace(LAUNCH, **launch))
    assert reason in objection


def test_a_last_resort_may_be_slow_but_not_wrong():
    plan = dataclasses.replace(PLAN, may_spill=True)
    slow = dataclasses.replace(FACTS, spilled_bytes=8, serialized_mma=True)
    assert objections(slow, plan, LAUNCH) == []
    assert objections(dataclasses.replace(slow, missing=["HGMMA"]), plan, LAUNCH)


def test_serialized_wgmmas_are_told_from_pipelined_ones():
    mma, wait = "HGMMA.64x256x16.F32.BF16 R24, gdesc[UR8], R24, gsb0 ;\n", "WARPGROUP.DEPBAR.LE gsb0, 0x{} ;\n"
    assert is_serialized((mma + wait.format(0)) * 4)
    assert not is_serialized(mma * 4 + wait.format(0))
    assert not is_serialized((mma + wait.format(1)) * 4 + wait.format(0))
    assert not is_serialized(mma + wait.format(0))


def test_amd_assembly_is_searched_without_its_comments():
    facts = hsaco_facts("\t; illegal copy v1 to s2\n" + ASSEMBLY.format(spilled=0), ["v_mfma", "v_only_in_a_comment"])
    assert facts.missing == ["v_only_in_a_comment"]
    assert facts.illegal_copy
    assert facts.parameters == [[0, 4], [8, 8]]
