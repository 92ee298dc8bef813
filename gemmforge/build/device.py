"""The local GPU, found without importing torch, which takes seconds."""

import ctypes
import functools
import re
from dataclasses import dataclass
from pathlib import Path

from ..targets import Target, dotted, find_target

_AMD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
_COMPUTE_CAPABILITY = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


@dataclass(frozen=True)
class Gpu:
    name: str
    architecture: str
    driver: str
    version: int = 0  # of an NVIDIA driver, as it counts

    @property
    def target(self) -> Target | None:
        return find_target(self.architecture)


@functools.cache
def local_gpus() -> tuple[Gpu, ...]:
    return _nvidia_gpus() or _amd_gpus()


def local_target() -> Target | None:
    """The first GPU's, as torch's default device is."""
    return next((gpu.target for gpu in local_gpus()), None)


def loads(driver: int) -> bool:
    """Whether a binary that needs this driver loads here, if its target is right."""
    return all(not gpu.version or gpu.version >= driver for gpu in local_gpus())


def described() -> str:
    return ", ".join(f"{gpu.name} ({gpu.architecture})" for gpu in local_gpus()) or "no GPU"


def _nvidia_gpus() -> tuple[Gpu, ...]:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ()
    count, version = ctypes.c_int(), ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) or cuda.cuDriverGetVersion(ctypes.byref(version)):
        return ()
    gpus = []
    for ordinal in range(count.value):
        device, name, digits = ctypes.c_int(), ctypes.create_string_buffer(256), (ctypes.c_int(), ctypes.c_int())
        cuda.cuDeviceGet(ctypes.byref(device), ordinal)
        cuda.cuDeviceGetName(name, len(name), device)
        for digit, attribute in zip(digits, _COMPUTE_CAPABILITY, strict=True):
            cuda.cuDeviceGetAttribute(ctypes.byref(digit), attribute, device)
        architecture = f"sm_{digits[0].value}{digits[1].value}"
        gpus.append(Gpu(name.value.decode(), architecture, f"CUDA {dotted(version.value)}", version.value))
    return tuple(gpus)


def _amd_gpus() -> tuple[Gpu, ...]:
    gpus = []
    for path in sorted(_AMD_NODES.glob("*/properties"), key=lambda path: int(path.parent.name)):
        try:
            found = re.search(r"^gfx_target_version ([1-9]\d*)$", path.read_text(), re.MULTILINE)
        except OSError:  # a card that this container was not given
            continue
        if found:  # CPUs are nodes too, with version 0
            version = int(found[1])
            architecture = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
            gpus.append(Gpu(f"AMD {architecture}", architecture, "amdgpu"))
    return tuple(gpus)
