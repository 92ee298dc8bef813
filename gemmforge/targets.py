"""The GPUs that kernels are built for. A new chip of a known family is one row here."""

import re
from dataclasses import dataclass
from typing import Literal

Backend = Literal["cutedsl", "gluon"]
Family = Literal["mma_sync", "wgmma", "tcgen05", "mfma", "wmma"]

BACKENDS: tuple[Backend, ...] = ("cutedsl", "gluon")


@dataclass(frozen=True)
class Target:
    name: str
    vendor: Literal["nvidia", "amd"]
    family: Family
    shared_bytes: int  # the most that one CTA may use
    sms: int  # SMs (CUs on AMD) of a typical card; the runtime queries the real card
    fp8: bool  # has instructions for e4m3 and e5m2 in their OCP form
    warp_size: int = 32
    int8: bool = True  # its family's MMA takes i8
    version: int = 0  # of its MMA instructions, where a family has several
    oldest_driver: int = 12000  # on NVIDIA, that knows the chip and our calls, as `cuDriverGetVersion` counts
    run_on_hardware: bool = False  # whether this project's own tests have run on such a card

    @property
    def backends(self) -> tuple[Backend, ...]:
        return BACKENDS if self.vendor == "nvidia" else ("gluon",)

    @property
    def lane_bits(self) -> int:
        return self.warp_size.bit_length() - 1

    def __str__(self) -> str:
        return self.name


_KIB = 1024
TARGETS = {
    target.name: target
    for target in (
        Target("sm_80", "nvidia", "mma_sync", 163 * _KIB, 108, fp8=False),
        Target("sm_86", "nvidia", "mma_sync", 99 * _KIB, 84, fp8=False),
        Target("sm_89", "nvidia", "mma_sync", 99 * _KIB, 128, fp8=True),
        Target("sm_90a", "nvidia", "wgmma", 227 * _KIB, 132, fp8=True, run_on_hardware=True),
        Target("sm_100a", "nvidia", "tcgen05", 227 * _KIB, 148, fp8=True, oldest_driver=12080),
        Target("sm_103a", "nvidia", "tcgen05", 227 * _KIB, 148, fp8=True, int8=False, oldest_driver=12090),
        Target("sm_110a", "nvidia", "tcgen05", 227 * _KIB, 20, fp8=True, oldest_driver=13000),
        Target("sm_120a", "nvidia", "mma_sync", 99 * _KIB, 170, fp8=True, oldest_driver=12080),
        Target("gfx942", "amd", "mfma", 64 * _KIB, 304, fp8=False, warp_size=64, version=3),
        Target("gfx950", "amd", "mfma", 160 * _KIB, 256, fp8=True, warp_size=64, version=4),
        Target("gfx1250", "amd", "wmma", 320 * _KIB, 256, fp8=True),
    )
}
DEFAULT_TARGET = TARGETS["sm_90a"]


def find_target(spelling: str) -> Target | None:
    name = re.sub(r"^sm_?", "sm_", spelling.strip().lower())
    return TARGETS.get(name) or TARGETS.get(name + "a")


def dotted(driver: int) -> str:
    """12080 is CUDA 12.8."""
    return f"{driver // 1000}.{driver % 1000 // 10}"
