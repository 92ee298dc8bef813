"""A kernel that faults or hangs ends its process, so that pytest-xdist starts another and the other tests go on."""

import faulthandler
import os
import sys

import pytest

_MOST_SECONDS = int(os.environ.get("GEMMFORGE_TEST_SECONDS", "900"))  # a test may have to compile first
_MOST_CACHED_BYTES = 2 << 30


@pytest.fixture(autouse=True)
def _usable_gpu(request):
    if not request.node.get_closest_marker("gpu"):
        yield
        return
    import torch

    faulthandler.dump_traceback_later(_MOST_SECONDS, exit=True, file=sys.__stderr__)
    yield
    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        if "PYTEST_XDIST_WORKER" not in os.environ:
            pytest.exit(f"{request.node.nodeid} left the GPU unusable: {error}", returncode=1)
        os._exit(1)
    finally:
        faulthandler.cancel_dump_traceback_later()
    if torch.cuda.memory_reserved() > _MOST_CACHED_BYTES:
        torch.cuda.empty_cache()  # other processes share the card
