"""Pointers, descriptors and buffers stay within their bounds."""

import pytest
import torch

from gemmforge.simulator import SimulationError
from tests.support.gluon_snippets import run_body


def strided():
    return torch.arange(64.0).reshape(8, 8)[:3, :4]


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("gl.load(x + 4)", "out-of-bounds load at byte 16 of x"),
        ("gl.load(x - 1)", "out-of-bounds load at byte -4"),
        ("gl.load(x + 24)", "out-of-bounds load at byte 96"),
        ("gl.load(x + gl.arange(0, 8, L), gl.arange(0, 8, L) <= 4)", "out-of-bounds"),
        ("gl.store(x, 1.0)", "store at byte 0 of x, a read-only tensor"),
        ("gl.store(out + gl.arange(0, 4, L) // 2, gl.arange(0, 4, L))", "different values to the same address"),
        ("gl.load((x.to(gl.pointer_type(gl.int8)) + 2).to(gl.pointer_type(gl.int32)))", "misaligned"),
        ("cdna3.buffer_load(x + 1, gl.arange(0, 2, L) - 1)", "negative"),
        ("gl.allocate_shared_memory(gl.float32, [2, 4], L).index(2)", "index 2 is out of bounds"),
        ("gl.allocate_shared_memory(gl.float32, [2, 4], L).slice(2, 4, 1)", "out of bounds"),
        ("gl.allocate_shared_memory(gl.float16, [4], L).store(gl.zeros([4], gl.float32, L))", "does not match"),
    ],
)
def test_bad_accesses(statement, problem):
    with pytest.raises(SimulationError, match=problem) as caught:
        run_body(statement, x=strided(), out=torch.zeros(4))
    assert statement in str(caught.value)


def test_masked_lanes_and_fresh_buffers_hold_nan():
    out = torch.zeros(3, 8)
    body = """
        i = gl.arange(0, 8, L)
        gl.store(out + i, gl.load(x + 16 + i, i < 4))
        gl.store(out + 8 + i, gl.load(x + 16 + i, i < 4, -1))
        gl.store(out + 16 + i, gl.allocate_shared_memory(gl.bfloat16, [8], L).load(L))
    """
    run_body(body, x=strided(), out=out)
    assert out.nan_to_num(99).tolist() == [[16, 17, 18, 19] + [99] * 4, [16, 17, 18, 19] + [-1] * 4, [99] * 8]


def test_views_of_a_buffer_share_its_bytes():
    out = torch.zeros(4, dtype=torch.int32)
    body = """
        buffer = gl.allocate_shared_memory(gl.int32, [2, 2, 4], L, gl.arange(0, 16, L).reshape([2, 2, 4]))
        view = buffer.reinterpret(gl.float32, [2, 8], L).index(1).reshape([2, 4]).permute([1, 0]).slice(2, 2)
        gl.store(out + gl.arange(0, 4, L), view.load(L).to(gl.int32, bitcast=True).reshape([4]))
    """
    run_body(body, out=out)
    assert out.tolist() == [10, 14, 11, 15]


def test_tma_fills_with_zeros_and_clips():
    whole = torch.full((8, 8), -1.0)
    body = """
        buffer = gl.allocate_shared_memory(x.dtype, x.block_shape, x.layout)
        ready = mbarrier.allocate_mbarrier()
        mbarrier.init(ready, count=1)
        mbarrier.expect(ready, x.block_type.nbytes)
        tma.async_load(x, [1, 0], ready, buffer)
        mbarrier.wait(ready, 0)
        tma.async_store(out, [0, 0], buffer)
        tma.store_wait(0)
    """
    run_body(body, x=(strided(), [4, 8]), out=(whole[:3, :6], [4, 8]))
    expected = torch.full((8, 8), -1.0)
    expected[:3, :6] = 0
    expected[:2, :4] = strided()[1:]
    assert torch.equal(whole, expected)


def test_tdm_gathers_and_scatters_rows():
    out = torch.full((3, 4), -1.0)
    body = """
        rows = gl.load(index + gl.arange(0, 4, L))
        buffer = gl.allocate_shared_memory(gl.float32, [4, 4], L)
        source = tdm.make_tensor_descriptor(x, [3, 4], [8, 1], [4, 4], L)
        tdm.async_gather(tdm.update_tensor_descriptor(source, add_offsets=[0, 2], clamp_bounds=True), rows, buffer)
        tdm.async_wait(0)
        tdm.async_scatter(tdm.make_tensor_descriptor(out, [3, 4], [4, 1], [4, 4], L), 3 - gl.arange(0, 4, L), buffer)
        tdm.async_wait(0)
    """
    run_body(body, x=strided(), index=torch.tensor([1, 2, 7, 0], dtype=torch.int32), out=out)
    assert out.tolist() == [[2, 3, 0, 0], [0, 0, 0, 0], [18, 19, 0, 0]]


def test_scaled_mma_reads_the_low_nibble_first():
    out = torch.zeros(1)
    body = """
        a = gl.full([1, 32], 0x72, gl.uint8, L)  # 1, 6, 1, 6, ...
        b = (gl.arange(0, 64, L) % 2).to(gl.float32).to(gl.float8e4nv)[:, None]
        scales = (127 + gl.arange(0, 2, L)).to(gl.uint8)[None, :]
        gl.store(out, gl.sum(cdna4.mfma_scaled(a, scales, "e2m1", b, None, "e4m3", gl.zeros([1, 1], gl.float32, L))))
    """
    run_body(body, out=out)
    assert out.item() == 16 * 6 * (1 + 2)
