import fcntl
import functools
import os

import pytest

from gemmforge.build.device import local_gpus


@functools.cache
def why_no_gpu():
    if not local_gpus():
        return "needs a GPU, and this host has none"
    import torch

    return None if torch.cuda.is_available() else f"needs a GPU, and torch {torch.__version__} cannot use this one"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        pytest.skip(reason)


@pytest.fixture(autouse=True)
def _turn_on_the_gpu(request, tmp_path_factory):
    """Processes share a GPU in slices of time, so a test that is marked `gpu(alone=True)` waits for the others."""
    marker = request.node.get_closest_marker("gpu")
    if not marker or "PYTEST_XDIST_WORKER" not in os.environ:
        yield
        return
    shared = tmp_path_factory.getbasetemp().parent
    with (shared / "gpu").open("w") as gpu:
        with (shared / "queue").open("w") as queue:  # or the others would never all be done
            fcntl.flock(queue, fcntl.LOCK_EX)
            fcntl.flock(gpu, fcntl.LOCK_EX if marker.kwargs.get("alone") else fcntl.LOCK_SH)
        yield
        fcntl.flock(gpu, fcntl.LOCK_UN)  # a forked child may still have the file open


@pytest.fixture
def fake_toolchain(monkeypatch):
    from tests.support.fake_toolchain import FakeToolchain

    return FakeToolchain(monkeypatch.setattr)
