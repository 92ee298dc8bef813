"""The simulator runs a CTA's wavefronts as one, so only the machine code shows that the mainloop synchronises them."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor

import pytest

from gemmforge.backends.compile import compile_source
from gemmforge.backends.render import render
from gemmforge.build import toolchain
from tests.support.families import WIDE, plans_of, recipe_named

pytestmark = pytest.mark.skipif(not toolchain.compiler_version("gluon"), reason="needs triton")

EVENTS = {
    "copy": r"buffer_load\w+ .* lds|global_load_lds|tensor_load_to_lds|ds_write",
    "read": r"ds_read|ds_load",
    "landed": r"s_waitcnt .*vmcnt|s_wait_tensorcnt",
    "drained": r"s_waitcnt .*lgkmcnt\(0\)|s_wait_\w*dscnt 0x0$",
    "barrier": r"s_barrier$|s_barrier_signal",
}


def mainloop(assembly):
    """The instructions of the shortest loop that multiplies."""
    loops = re.findall(r"(?ms)^(?=(\.LBB\w+):(.*?)^\ts_cbranch\w+ \1$)", assembly)
    body = min((body for _, body in loops if re.search("v_mfma|v_wmma", body)), key=len)
    return [line.strip() for line in re.findall(r"(?m)^\t([a-z][^;\n]*)", body)]


def keeps_in_step(loop, through_registers):
    """Each turn has a barrier that a wave meets once its copies have landed, and one once its reads have ended."""
    # An event is its name's first letter. Two turns, since the compiler may start the loop anywhere.
    events = "".join(name[0] for line in loop for name, pattern in EVENTS.items() if re.match(pattern, line)) * 2
    filled = "c[^r]*d[^rc]*b" if through_registers else "l[^rc]*b"
    return bool(re.search(filled, events) and re.search("r[^rc]*d[^rc]*b[^r]*c", events))


@pytest.mark.parametrize(("target", "through_registers"), [("gfx942", True), ("gfx950", False), ("gfx1250", False)])
def test_no_wave_reads_or_refills_a_stage_too_early(target, through_registers, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    plan = plans_of(target, "matmul_nt_bf16", WIDE)[0]
    source, path = render(recipe_named("matmul_nt_bf16"), plan), tmp_path / "kernel.py"
    path.write_text(source.text)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:  # a compiler may abort its process
        loop = mainloop(pool.submit(compile_source, path, source, plan).result().assembly)

    assert keeps_in_step(loop, through_registers)
    for needed in ["barrier", "drained", *["landed"] * (not through_registers)]:
        assert not keeps_in_step([line for line in loop if not re.match(EVENTS[needed], line)], through_registers)
