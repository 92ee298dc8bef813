"""Facts as read from real cubins, which ptxas makes from a few lines of PTX."""

import subprocess

import pytest

from gemmforge.build import toolchain
from gemmforge.build.facts import cubin_facts

pytestmark = pytest.mark.skipif(not toolchain.compiler_version("gluon"), reason="needs triton's ptxas and nvdisasm")

PTX = """
.version 8.3
.target sm_90a
.address_size 64
{declarations}
.visible .entry probe(.param .align 64 .b8 map[128], .param .u32 count, .param .u64 out) .reqntid 128 {{
    .reg .b64 address, slot, wide;
    .reg .b32 index, near;
    .reg .f32 d<4>;
    ld.param.u64 address, [out];
    ld.param.u32 index, [count];
    ld.global.v4.f32 {{d0, d1, d2, d3}}, [address];
    {body}
    st.global.v4.f32 [address], {{d0, d1, d2, d3}};
    ret;
}}
"""
WGMMA = "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {d0, d1, d2, d3}, address, address, 1, 1, 1, 0, 0;\n"
PIPELINE = "wgmma.fence.sync.aligned;\n{}wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;"


def assemble(tmp_path, body, declarations="", expected=()):
    (tmp_path / "probe.ptx").write_text(PTX.format(body=body, declarations=declarations))
    command = [toolchain.nvidia_tool("ptxas"), "-arch=sm_90a", "-v", "probe.ptx", "-o", "probe.cubin"]
    log = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stderr
    return cubin_facts((tmp_path / "probe.cubin").read_bytes(), expected), log


def test_a_sound_kernel(tmp_path):
    # The entry's name is in the listing too, but is no instruction.
    facts, log = assemble(tmp_path, PIPELINE.format(WGMMA * 3), expected=[r"HGMMA\.64x8x16", "UTMALDG", "probe"])
    assert "serialized" not in log
    assert (facts.entries, facts.threads, facts.missing) == (["probe"], 128, ["UTMALDG", "probe"])
    assert (facts.parameter_base, facts.parameters) == (0x210, [[48, 128], [176, 4], [184, 8]])
    assert (facts.spilled_bytes, facts.static_shared_bytes, facts.serialized_mma) == (0, 0, False)


def test_serialization_is_seen_where_ptxas_reports_it(tmp_path):
    facts, log = assemble(tmp_path, PIPELINE.format(WGMMA * 2 + "st.volatile.global.f32 [address], d0;\n" + WGMMA * 2))
    assert "serialized" in log
    assert facts.serialized_mma


def test_the_stack_and_static_shared_memory_are_counted(tmp_path):
    body = """
        .local .align 16 .b8 stack[256];
        mov.u64 slot, stack; cvt.u64.u32 wide, index; add.u64 wide, wide, slot;
        st.local.f32 [wide], d0; ld.local.f32 d1, [stack + 128];
        mov.u32 near, tile; add.u32 near, near, index;
        st.volatile.shared.f32 [near], d2; ld.volatile.shared.f32 d3, [tile];
    """
    facts, _ = assemble(tmp_path, body, ".shared .align 16 .b8 tile[4096];")
    assert (facts.spilled_bytes, facts.static_shared_bytes) == (256, 4096)


def test_what_is_no_cubin_is_refused():
    with pytest.raises(RuntimeError, match="could not read the binary"):
        cubin_facts(b"\x7fELF and no more", [])
