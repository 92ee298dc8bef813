"""The soak and the sanitizer's driver can fail. These need no GPU."""

import random
import sys

import pytest
import torch

from gemmforge.targets import DEFAULT_TARGET
from tests.gpu.sanitize import PLANTED, is_exit_handshake, run_tool
from tests.gpu.soak import soak
from tests.support.inline import inline
from tests.support.oracle_device import OracleDevice, oracle_function
from tests.support.samples import random_chain

CPU = torch.device("cpu")


@pytest.mark.parametrize("seed", [0, 23])
def test_the_soak_passes_a_right_kernel(seed):
    recipe = random_chain(seed, DEFAULT_TARGET, "gluon").recipe
    counts, faults = soak(recipe, oracle_function(recipe), 30, random.Random(seed), CPU)
    assert counts["launches"] >= 30 and counts["elements"] and not faults


@pytest.mark.parametrize(("shift", "complaint"), [(0, "wrong"), (-1, "outside the result")])
def test_the_soak_sees_one_stray_write_in_one_launch(monkeypatch, shift, complaint):
    def launch(device, call, sound=OracleDevice.launch):
        sound(device, call)
        out = call.views["out."]
        if len(device.launched) >= 20 and out.storage_offset() and not spoiled:
            spoiled.append(out.as_strided((), (), out.storage_offset() + shift).fill_(12345))

    recipe, spoiled = inline(), []
    monkeypatch.setattr(OracleDevice, "launch", launch)
    _, faults = soak(recipe, oracle_function(recipe), 200, random.Random(0), CPU)
    assert len(faults) == 1 and complaint in faults[0]


@pytest.mark.parametrize(
    ("tool", "lines", "status", "problem"),
    [
        ("memcheck", ["ERROR SUMMARY: 0 errors"], 0, None),
        ("racecheck", ["RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)"], 0, None),
        ("racecheck", ["Warning: Race reported", "RACECHECK SUMMARY: 1 hazard displayed"], 0, "findings"),
        ("memcheck", ["ERROR SUMMARY: 0 errors"], 1, "exited with 1"),
        ("racecheck", ["RACECHECK SUMMARY: 1 hazard displayed"], 0, "exited with 0"),
        ("memcheck", [], 0, "exited with 0"),
        (PLANTED, ["ERROR SUMMARY: 0 errors"], 0, "unseen"),
        (PLANTED, ["Invalid __global__ read of size 4 bytes"], 9, None),
    ],
)
def test_a_sanitizer_passes_only_with_a_clean_summary(tmp_path, tool, lines, status, problem):
    text = "".join(f"========= {line}\n" for line in ["COMPUTE-SANITIZER", *lines])
    program = tmp_path / "sanitizer"
    program.write_text(f"#!{sys.executable}\nprint({text!r})\nraise SystemExit({status})\n")
    program.chmod(0o755)
    found = run_tool(program, tool, [], tmp_path / "log", 60)
    assert problem in found if problem else found is None


def test_only_a_race_across_the_last_barrier_is_excused():
    barrier = "BAR.SYNC.DEFER_BLOCKING 0x1"
    lines = ["STS [UR4], R0", barrier, "EXIT", barrier, "LEA R4, R3", "LDS.U8 R3, [R4]"]
    for changed in (None, 0, 1, 2, 3, 5):
        code = {16 * at: "NOP" if at == changed else line for at, line in enumerate(lines)}
        assert is_exit_handshake(code, 0, 80) == (changed is None)
