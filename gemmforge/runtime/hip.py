"""AMD's HIP runtime, through ctypes. Signatures are those of hip_runtime_api.h."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path

import torch

from .binary import Binary
from .device import Call, DriverError
from .driver import DriverDevice, DriverLaunch

LIBRARY = "libamdhip64.so"


def _library_path() -> str:
    """The copy that PyTorch has loaded. Another one, such as the system's, would not know its streams."""
    for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
        path = line.split(maxsplit=5)[-1]
        if Path(path).name.startswith("libamdhip64"):
            return path
    return LIBRARY


class HipDevice(DriverDevice):
    image_errors = (200, 209)  # InvalidImage, NoBinaryForGpu

    def __init__(self, index: int) -> None:
        try:
            library = ctypes.CDLL(_library_path())
        except OSError as error:
            raise DriverError(f"cannot load AMD's HIP runtime: {error}") from None
        super().__init__(index, library)
        self.target = self.properties.gcnArchName.partition(":")[0]
        self.driver = f"HIP {torch.version.hip}"
        library.hipGetErrorName.restype = library.hipGetErrorString.restype = c_char_p

    def _exchange_capture_mode(self, mode: c_int) -> None:
        self.call("hipThreadExchangeStreamCaptureMode", byref(mode))

    def _load(self, binary: Binary, image: bytes) -> c_void_p:
        module, kernel, entry = c_void_p(), c_void_p(), binary.launch.entry
        self.call("hipModuleLoadData", byref(module), image, about=binary.label)
        self.call("hipModuleGetFunction", byref(kernel), module, entry.encode(), about=entry)
        return kernel

    def _count_resident(self, binary: Binary, cluster: int) -> int:
        count, launch = c_int(), binary.launch
        arguments = (byref(count), self.kernel(binary), launch.threads, c_size_t(launch.shared_bytes))
        self.call("hipModuleOccupancyMaxActiveBlocksPerMultiprocessor", *arguments, about=binary.label)
        return max(1, count.value) * self.sms if cluster == 1 else 0

    def _prepare(self, call: Call) -> DriverLaunch:
        launch, grid = call.binary.launch, call.geometry
        if grid.cluster > 1 or any(parameter.kind == "tensor_map" for parameter in launch.parameters):
            raise DriverError(f"{call.binary.label} needs clusters or tensor maps, which HIP launches do not have")
        if grid.blocks * launch.threads >= 2**32:
            raise ValueError(f"{call.binary.label}: {grid.blocks} CTAs are over HIP's limit of 2^32 threads a launch")
        return _HipLaunch(self, call)

    def _explain(self, status: int) -> str:
        name, meaning = self.library.hipGetErrorName(status), self.library.hipGetErrorString(status)
        return f"{name.decode()} ({status}), {meaning.decode()}"


class _HipLaunch(DriverLaunch):
    def __init__(self, device: HipDevice, call: Call) -> None:
        super().__init__(device, call)
        launch = call.binary.launch
        shape = map(c_uint, (call.geometry.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes))
        self._stream = c_void_p()
        self._arguments = (self._kernel, *shape, self._stream, self._parameters, None)
        self._launch = device.library.hipModuleLaunchKernel

    def run(self, numbers: Sequence[float]) -> None:
        for at, cell in self._numbers:
            cell.value = numbers[at]
        self._stream.value = self._current_stream(self.index)
        if status := self._launch(*self._arguments):
            raise self._device.error("hipModuleLaunchKernel", status, self._label)
