"""What CUDA and HIP have in common: loading modules, and laying out a launch's arguments."""

import contextlib
import ctypes
import functools
import warnings
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from .binary import Binary
from .device import Call, DriverError, one_mover
from .integers import round_up

MAP_BYTES = 128  # a tensor map's size and alignment
_CAPTURE_MODE_RELAXED = 2
_CELLS: dict[str, Any] = {
    "pointer": ctypes.c_void_p,
    "i32": ctypes.c_int32,
    "i64": ctypes.c_int64,
    "f32": ctypes.c_float,
}
_warned_targets: set[str] = set()


class ImageError(DriverError):
    """The driver cannot read a binary."""


class DriverDevice(ABC):
    """One GPU. It takes no lock, which a fork could leave held: two threads at worst load a module twice."""

    target: str
    driver: str  # its version, for reports
    image_errors: tuple[int, ...] = ()

    def __init__(self, index: int, library: ctypes.CDLL) -> None:
        self.index = index
        self.library = library
        self.properties = torch.cuda.get_device_properties(index)
        self.model: str = self.properties.name
        self.sms: int = self.properties.multi_processor_count
        # Modules are never unloaded, since a captured graph may outlive its function.
        self._kernels: weakref.WeakKeyDictionary[Binary, ctypes.c_void_p] = weakref.WeakKeyDictionary()
        self._images: list[bytes] = []  # a driver that loads lazily may read them later
        self._resident: dict[tuple[int | None, int], int] = {}

    def refusal(self, binary: Binary) -> str:
        try:
            self.kernel(binary)
        except ImageError as error:
            warnings.warn(f"A binary is left out: {error}", stacklevel=8)
            return str(error)
        return ""

    def resident(self, binary: Binary, cluster: int) -> int:
        key = (self.kernel(binary).value, cluster)
        if key not in self._resident:
            with self._current(), self._outside_capture():
                self._resident[key] = self._count_resident(binary, cluster)
        return self._resident[key]

    def launch(self, call: Call) -> "DriverLaunch":
        if call.binary.untried and self.target not in _warned_targets:
            _warned_targets.add(self.target)
            warnings.warn(
                f"These kernels have never run on {self.target} hardware (evidence: {call.binary.evidence}). "
                "Check them on this GPU, with `python -m NAME` for a wheel or `gemmforge verify` for a recipe.",
                stacklevel=6,
            )
        with self._current():
            launch = self._prepare(call)
            launch.run(list(call.numbers.values()))
        return launch

    def kernel(self, binary: Binary) -> ctypes.c_void_p:
        if binary not in self._kernels:
            image = binary.read()
            self._images.append(image)
            with self._current(), self._outside_capture():
                self._kernels[binary] = self._load(binary, image)
        return self._kernels[binary]

    def call(self, name: str, *arguments: Any, about: str = "") -> None:
        """A Python integer is passed as a C int, so anything wider must be a ctypes value."""
        status = getattr(self.library, name)(*arguments)
        if status:
            raise self.error(name, status, about)

    def error(self, name: str, status: int, about: str = "") -> DriverError:
        subject = f" for {about}" if about else ""
        kind = ImageError if status in self.image_errors else DriverError
        return kind(f"{name} failed{subject} on {self.model}: {self._explain(status)}")

    def _current(self) -> contextlib.AbstractContextManager[Any]:
        return torch.cuda.device(self.index)

    @contextlib.contextmanager
    def _outside_capture(self) -> Iterator[None]:
        """While a graph is being captured, the driver refuses calls that might synchronise unless told otherwise."""
        mode = ctypes.c_int(_CAPTURE_MODE_RELAXED)
        self._exchange_capture_mode(mode)
        try:
            yield
        finally:
            self._exchange_capture_mode(mode)

    @abstractmethod
    def _exchange_capture_mode(self, mode: ctypes.c_int) -> None: ...

    @abstractmethod
    def _load(self, binary: Binary, image: bytes) -> ctypes.c_void_p: ...

    @abstractmethod
    def _count_resident(self, binary: Binary, cluster: int) -> int: ...

    @abstractmethod
    def _prepare(self, call: Call) -> "DriverLaunch": ...

    @abstractmethod
    def _explain(self, status: int) -> str: ...


class DriverLaunch(ABC):
    """A launch's arguments, in the form that both drivers take: an array of pointers, one to each value.

    The driver copies the values at launch, and at capture, so they may be rewritten as soon as it returns.
    """

    def __init__(self, device: DriverDevice, call: Call) -> None:
        self.index = device.index
        self.current_device: Callable[[], int] = torch._C._cuda_getDevice
        self._current_stream: Callable[[int], int] = torch._C._cuda_getCurrentRawStream
        self._device = device
        self._label = call.binary.label or call.binary.launch.entry
        self._kernel = device.kernel(call.binary)

        parameters = call.binary.launch.parameters
        self._memory = ctypes.create_string_buffer(MAP_BYTES * (len(parameters) + 1))
        start = round_up(ctypes.addressof(self._memory), MAP_BYTES)
        self._value_addresses = range(start, start + MAP_BYTES * len(parameters), MAP_BYTES)
        self._parameters = (ctypes.c_void_p * len(parameters))(*self._value_addresses)
        # For each view, the functions that write a new address into the arguments that point at it.
        self._movers: dict[str, list[Callable[[int], None]]] = {name: [] for name in call.views}
        self._numbers: list[tuple[int, Any]] = []
        for parameter, storage in zip(parameters, self._value_addresses, strict=True):
            if parameter.kind == "tensor_map":
                continue
            cell, value = _CELLS[parameter.ctype].from_address(storage), call.value(parameter)
            if parameter.kind == "pointer":
                self._movers[parameter.source].append(functools.partial(setattr, cell, "value"))
                value = address_of(value)
            elif parameter.kind == "number":
                self._numbers.append((list(call.numbers).index(parameter.source), cell))
            cell.value = value

    def mover(self, view: str) -> Callable[[int], None]:
        return one_mover(self._movers[view])

    @abstractmethod
    def run(self, numbers: Sequence[float]) -> None: ...


def address_of(view: torch.Tensor) -> int:
    """An empty view's `data_ptr` is null, so it gets the address of its placeholder storage."""
    return view.data_ptr() or view.untyped_storage().data_ptr()
