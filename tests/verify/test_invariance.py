import re
from dataclasses import replace

import pytest
import torch

from gemmforge.backends.render import render
from gemmforge.errors import Unsupported
from gemmforge.plan.candidates import admit, candidates, fallback_chains, kernel_spec
from gemmforge.plan.invariance import summation_order
from gemmforge.recipe import serial
from gemmforge.recipe.model import Size
from gemmforge.recipe.signature import signature_of
from gemmforge.runtime.binary import Binary, Tuned
from gemmforge.runtime.dispatch import Work
from gemmforge.runtime.function import Function
from gemmforge.simulator import simulated_function
from gemmforge.targets import DEFAULT_TARGET, TARGETS
from gemmforge.verify.invariance import InvarianceChecker, invariant_outputs
from tests.support.inline import group, inline, scaled, tensor
from tests.support.oracle_device import OracleDevice, oracle_function, whole_views

SUMS = {
    "epilogue": "out = acc * by_row + full; total = sum(out * out, block)",
    "inputs": {"by_row": tensor("f32", "m"), "full": tensor("bf16", "m", "n")},
    "groups": {"block": group("n", 64)},
    "outputs": {"out": "f32", "total": "f32"},
}
KINDS = {
    "sums": SUMS,
    "batched": {"problem": "batched"},
    "experts": {"problem": "ragged_m", "gather": True, "scatter": True},
    "transposed": {"layout": "tn"},
    "row blocks": {"a": scaled("e4m3", "f32", 16, 128), "b": scaled("e4m3", "f32", 128, 128)},
}


def failures(recipe, function=None):
    return InvarianceChecker(recipe, "cpu", "tiny").check(function or oracle_function(recipe), whole_views(recipe))


@pytest.mark.parametrize("kind", KINDS)
def test_the_reference_is_invariant(kind):
    assert not failures(inline(**KINDS[kind], batch_invariant=True))


@pytest.mark.parametrize("spoiled", [lambda out: out[-1] if len(out) == 1 else out[:0], lambda out: out[5:6]])
def test_one_bit_that_follows_the_batch_or_the_position_is_seen(monkeypatch, spoiled):
    def launch(device, call, sound=OracleDevice.launch):
        sound(device, call)
        spoiled(call.views["total."]).view(torch.int32).bitwise_xor_(1)

    monkeypatch.setattr(OracleDevice, "launch", launch)
    found = failures(inline(**SUMS, batch_invariant=True))
    assert found and all(each.output == "total" and "not batch-invariant" in each.problem for each in found)


def test_a_second_binary_is_held_to_the_first():
    recipe = inline(batch_invariant=True)
    checker = InvarianceChecker(recipe, "cpu", "tiny")
    assert not checker.check(oracle_function(recipe), whole_views(recipe))
    assert checker.check(oracle_function(inline("out = acc * 1.0000002")), whole_views(recipe))


def test_what_the_promise_covers():
    epilogue = "own = acc - amax(acc, across); down = sum(acc, rows); shared = acc - down; placed = acc + row(acc)"
    groups = {"across": group("n", 8), "rows": group("m", 8)}
    recipe = inline(epilogue, groups=groups, outputs=dict.fromkeys(("own", "down", "shared", "placed"), "f32"))
    assert invariant_outputs(recipe.program) == {"own"}
    assert not failures(recipe)


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"])
def test_a_simulated_kernel_is_invariant(target):
    recipe = inline(**SUMS, batch_invariant=True)
    assert not failures(recipe, simulated_function(recipe, fallback_chains(recipe, TARGETS[target], "gluon")[-1][0]))


@pytest.mark.parametrize("target", TARGETS.values(), ids=str)
def test_all_plans_add_in_one_order_and_none_splits_k_or_contracts(target):
    recipe = inline(**SUMS, batch_invariant=True)
    for backend in target.backends:
        plans = [plan for plans in fallback_chains(recipe, target, backend) for plan in plans]
        specs = [kernel_spec(recipe, plan) for plan in plans + candidates(recipe, target, backend, Size(64, 64, 64))]
        assert len({summation_order(spec) for spec in specs}) == 1
        assert all(spec.launch.most_splits == 1 for spec in specs)
        assert re.search("^FP_CONTRACT = False", render(recipe, plans[0]).text, re.MULTILINE)


def test_a_pinned_plan_that_adds_in_another_order_is_refused():
    free = inline(**SUMS)
    reasons = set()
    for plan in candidates(free, DEFAULT_TARGET, "cutedsl", Size(64, 64, 64)):
        try:
            admit(replace(free, batch_invariant=True), plan)
        except Unsupported as error:
            reasons.add(error.problem.split(": ")[-1])
    assert "a batch-invariant K cannot be split" in reasons
    assert "it would not be batch-invariant, since it adds in another order" in reasons


@pytest.mark.parametrize(("invariant", "backends"), [(True, {"cutedsl"}), (False, {"cutedsl", "gluon"})])
def test_calls_keep_to_one_backend(invariant, backends):
    recipe = inline(batch_invariant=invariant)
    launch, small = whole_views(recipe), (Tuned("", m=(1, 16)),)
    binaries = [Binary(launch, "sm_90a", "cutedsl"), Binary(launch, "sm_90a", "gluon", tuned=small)]
    function = Function(signature_of(recipe), binaries, lambda _: OracleDevice(recipe))
    assert {function.choose(Work(m, 64, 64), torch.device("cpu")).binary.backend for m in (1, 99)} == backends


def test_the_key_is_stored_and_changes_the_fingerprint():
    recipe = inline(batch_invariant=True)
    assert serial.from_json(serial.to_json(recipe)).batch_invariant
    assert serial.fingerprint(recipe) != serial.fingerprint(inline())
