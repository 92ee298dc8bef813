"""A kernel that holds half of the SMs until it is told to stop, as a collective does while it waits for a peer."""

import contextlib
import functools
import time

import torch

from gemmforge.runtime.binary import Binary
from gemmforge.runtime.device import Call
from gemmforge.runtime.dispatch import Geometry, Work
from gemmforge.runtime.gpu import open_gpu
from gemmforge.runtime.launch import Launch, Parameter

# flags[0] tells it to stop, flags[1] counts the CTAs that have started, and flags[2] says that one gave up after 10 s.
_PTX = b"""
.version 7.0
.target sm_80
.address_size 64
.visible .entry hog(.param .u64 flags) {
    .reg .pred stop, late; .reg .b32 word; .reg .b64 at, deadline, now;
    ld.param.u64 at, [flags];
    red.global.add.u32 [at+4], 1;
    mov.u64 deadline, %globaltimer;
    add.u64 deadline, deadline, 10000000000;
POLL:
    nanosleep.u32 2000;
    ld.volatile.global.u32 word, [at];
    setp.ne.u32 stop, word, 0;
    @stop ret;
    mov.u64 now, %globaltimer;
    setp.gt.u64 late, now, deadline;
    @!late bra POLL;
    st.global.u32 [at+8], 1;
    ret;
}
"""


@functools.cache
def _hog(where):
    """It takes all of an SM's shared memory, so no GEMM fits beside it."""
    properties = torch.cuda.get_device_properties(where)
    parameters = (Parameter("flags", "pointer", "pointer", "flags"),)
    launch = Launch(
        (), parameters, (1, 1, 1), entry="hog", threads=1, shared_bytes=properties.shared_memory_per_block_optin
    )
    binary = Binary(launch, open_gpu(where).target, "ptx", _PTX)
    # PyTorch hands out the streams of each priority in turn, and a GEMM on the hog's own stream would wait for it.
    stream = torch.cuda.Stream(where, priority=-1)
    return binary, Geometry(properties.multi_processor_count // 2, 1, 0.0), stream


@contextlib.contextmanager
def half_of_the_sms_held(where, streams):
    """Raises unless the work on `streams` ends while they are held. It must load no module, which waits for the GPU."""
    binary, grid, own = _hog(where)
    flags, stop = torch.zeros(3, dtype=torch.int32, device=where), torch.ones(1, dtype=torch.int32, device=where)
    torch.cuda.synchronize(where)
    with torch.cuda.stream(own):
        open_gpu(where).launch(Call(binary, grid, Work(1, 1, 1), {"flags": flags}, {}))
    try:
        while flags.tolist()[1] < grid.blocks:
            pass
        start = time.monotonic()
        yield
        launching = time.monotonic() - start
        for stream in streams:
            stream.synchronize()
    finally:
        flags[:1].copy_(stop)
        own.synchronize()
    if flags.tolist()[2]:
        # If that is all of the time, some call on the host waited for the GPU, and no kernel is to blame.
        raise TimeoutError(
            f"the launches did not end while half of the SMs were held; making them took {launching:.1f} s"
        )
