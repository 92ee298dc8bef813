import ctypes
import tomllib
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from gemmforge.build import device, toolchain
from gemmforge.targets import TARGETS
from tests.support.fake_toolchain import ROOT


def fake_cuda(capability, init_status=0):
    def answer(pointer, value):
        pointer._obj.value = value
        return 0

    return SimpleNamespace(
        cuInit=lambda flags: init_status,
        cuDeviceGetCount=lambda count: answer(count, 1),
        cuDriverGetVersion=lambda version: answer(version, 12080),
        cuDeviceGet=answer,
        cuDeviceGetName=lambda name, size, _: setattr(name, "value", b"Some GPU"),
        cuDeviceGetAttribute=lambda digit, attribute, _: answer(digit, capability[attribute - 75]),
    )


@pytest.mark.parametrize(
    ("capability", "due"), [((9, 0), "sm_90a"), ((8, 9), "sm_89"), ((10, 3), "sm_103a"), ((7, 5), "")]
)
def test_an_nvidia_gpu_is_named_by_its_capability(monkeypatch, capability, due):
    monkeypatch.setattr(ctypes, "CDLL", lambda name: fake_cuda(capability))
    [gpu] = device.local_gpus.__wrapped__()
    assert (gpu.name, gpu.driver, gpu.target) == ("Some GPU", "CUDA 12.8", TARGETS.get(due))


def test_amd_gpus_are_read_from_the_kernels_topology(monkeypatch, tmp_path):
    for node, version in {0: 0, 2: 90402, 3: 90500, 10: 120500, 11: 90010}.items():
        (tmp_path / str(node)).mkdir()
        (tmp_path / str(node) / "properties").write_text(f"simd_count 4\ngfx_target_version {version}\nvendor_id 1\n")
    monkeypatch.setattr(ctypes, "CDLL", lambda name: fake_cuda((9, 0), init_status=100))
    monkeypatch.setattr(device, "_AMD_NODES", tmp_path)
    assert [gpu.architecture for gpu in device.local_gpus.__wrapped__()] == ["gfx942", "gfx950", "gfx1250", "gfx90a"]


@pytest.mark.parametrize("compiler", toolchain.COMPILERS.values(), ids=toolchain.COMPILERS)
def test_the_compilers_that_count_are_those_that_pip_may_install(compiler):
    requirements = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    [allowed] = [each.specifier for each in requirements if each.name == compiler.distribution]
    versions = [f"{major}.{minor}" for major in range(10) for minor in range(30)]
    assert tuple(allowed.filter(versions)) == compiler.series
