import functools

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


@pytest.fixture
def fake_toolchain(monkeypatch):
    from tests.support.fake_toolchain import FakeToolchain

    return FakeToolchain(monkeypatch.setattr)
