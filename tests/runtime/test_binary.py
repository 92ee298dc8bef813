import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gemmforge.runtime import function as functions
from gemmforge.runtime.binary import Binary, Tuned, choose
from gemmforge.runtime.dispatch import Pins, Work
from gemmforge.runtime.launch import Cost, from_json, to_json
from tests.support.fake_kernel import LAUNCH, affine, arguments

WORK = Work(64, 4096, 4096)


def binary(label, launch_ns, **keys):
    return Binary(replace(LAUNCH, cost=Cost(launch=launch_ns), most_splits=4), "sm_90a", "gluon", label=label, **keys)


def pick(*binaries, work=WORK, **pins):
    device = SimpleNamespace(model="NVIDIA H100 PCIe", sms=128, resident=lambda binary, cluster: 128 // cluster)
    choice = choose(binaries, work, device, Pins(**pins))
    return choice.binary.label, choice.geometry.cluster


def test_tuned_boxes_then_evidence_then_the_estimate():
    fast, slow = binary("fast", 1), binary("slow", 9)
    proven = binary("proven", 99, evidence="hardware")
    tuned = binary("tuned", 999, tuned=(Tuned("h100", m=(33, 64), splits=2),))
    assert pick(slow, fast)[0] == "fast"
    assert pick(fast, proven)[0] == "proven"
    assert pick(fast, proven, tuned) == ("tuned", 2)
    assert pick(fast, proven, tuned, splits=4) == ("tuned", 4)
    assert pick(fast, tuned, work=replace(WORK, m=65))[0] == "fast"
    assert pick(fast, binary("elsewhere", 9, tuned=(Tuned("H200"),)))[0] == "fast"


@pytest.mark.parametrize(("untried", "winner"), [(False, "fast"), (True, "simulated")])
def test_a_simulation_counts_only_on_an_untried_target(untried, winner):
    simulated = binary("simulated", 9, evidence="simulated", untried=untried)
    assert pick(simulated, binary("fast", 1, untried=untried))[0] == winner


def test_overlapping_boxes():
    wide, narrow = binary("wide", 1, tuned=(Tuned(""),)), binary("narrow", 9, tuned=(Tuned("", m=(64, 64)),))
    assert pick(wide, narrow)[0] == "narrow"
    assert pick(replace(wide, tuned=(Tuned("", rank=-1),)), narrow)[0] == "wide"


def test_a_launch_survives_json():
    assert from_json(json.loads(json.dumps(to_json(LAUNCH)))) == LAUNCH


def test_caches_are_bounded(fake, monkeypatch):
    monkeypatch.setattr(functions, "_CACHE_SIZE", 8)
    function = affine(fake)
    for m in range(1, 30):
        function(**arguments(m))
    assert len(function._thread.repeats) <= 8 and len(function._choices) <= 8
