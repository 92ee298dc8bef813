"""A GPU made of CPU memory: the runtime calls a recording C library, which hands each launch to a Python kernel."""

import contextlib
import ctypes
import functools
import importlib.util
import json
import shutil
import struct
import subprocess
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

_HOOK = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_char_p)
_FORMATS = {"pointer": "Q", "i32": "i", "i64": "q", "f32": "f"}
_MAP = struct.Struct("12Q6I")


@functools.cache
def library_path(vendor):
    """Builds the stand-in for "cuda" or "hip" against the headers in triton's package."""
    compiler, triton = shutil.which("cc"), importlib.util.find_spec("triton")
    if not compiler or not triton:
        pytest.skip("the fake driver needs a C compiler, and the headers in triton's package")
    headers = Path(triton.origin).parent / "backends" / {"cuda": "nvidia", "hip": "amd"}[vendor] / "include"
    source = Path(__file__).parent / "drivers" / f"{vendor}.c"
    path = Path(_scratch().name) / f"fake_{vendor}.so"
    subprocess.run([compiler, "-shared", "-fPIC", "-w", f"-I{headers}", source, "-o", path], check=True)
    return str(path)


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory()


class FakeGpu:
    """`calls` lists (name, fields). A launch's fields include `values`: its decoded argument bytes, by name."""

    def __init__(self, monkeypatch, vendor="cuda", version=13000, **properties):
        self.calls, self.failures, self.kernels, self._entries, self.errors = [], {}, {}, {}, []
        self.thread = threading.local()
        self.properties = SimpleNamespace(
            **{"name": "Fake H100", "major": 9, "minor": 0, "multi_processor_count": 132}
            | {"gcnArchName": "gfx942:sramecc+:xnack-"}
            | properties
        )
        module = importlib.import_module(f"gemmforge.runtime.{vendor}")
        self.device = functools.cache(module.CudaDevice if vendor == "cuda" else module.HipDevice)
        self.library = ctypes.CDLL(library_path(vendor))
        self._hook = _HOOK(self._record)
        ctypes.c_void_p.in_dll(self.library, "hook").value = ctypes.cast(self._hook, ctypes.c_void_p).value
        if vendor == "cuda":
            ctypes.c_int.in_dll(self.library, "version").value = version
            monkeypatch.setattr(module, "LIBRARY", library_path(vendor))
        else:
            monkeypatch.setattr(module, "_library_path", lambda: library_path(vendor))
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: self.properties)
        monkeypatch.setattr(torch.cuda, "device", self._switch)
        monkeypatch.setattr(torch._C, "_cuda_getDevice", self.current_device, raising=False)
        monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", self._stream, raising=False)

    def open(self, where):
        return self.device(0)

    def add(self, launch, kernel=None):
        """`kernel(values)` runs whenever the entry of this launch does."""
        self.kernels[launch.entry] = (launch, kernel)

    def named(self, name):
        return [fields for called, fields in self.calls if called == name]

    @property
    def launches(self):
        return [fields for name, fields in self.calls if "LaunchKernel" in name]

    def current_device(self):
        return getattr(self.thread, "device", 0)

    def _stream(self, index):
        return getattr(self.thread, "stream", 0) + index

    @contextlib.contextmanager
    def _switch(self, index):
        before, self.thread.device = self.current_device(), index
        try:
            yield
        finally:
            self.thread.device = before

    def _record(self, name, text):
        name, fields = name.decode(), json.loads(text)
        fields["device"] = self.current_device()
        self.calls.append((name, fields))
        if "image" in fields:
            fields["image"] = ctypes.string_at(fields["image"])
        if "entry" in fields:
            self._entries[fields["kernel"]] = fields["entry"]
        if "parameters" in fields and name not in self.failures:
            try:
                self._run(fields)
            except Exception as error:  # ctypes would swallow it
                self.errors.append(error)
                return 999
        return self.failures.get(name, 0)

    def _run(self, fields):
        fields["entry"] = self._entries[fields["kernel"]]
        launch, kernel = self.kernels[fields["entry"]]
        addresses = (ctypes.c_void_p * len(launch.parameters)).from_address(fields["parameters"])
        fields["values"] = {
            p.name: _decode(p.ctype, storage) for p, storage in zip(launch.parameters, addresses, strict=True)
        }
        if kernel:
            kernel(fields["values"])


def _decode(ctype, storage):
    if ctype != "tensor_map":
        return struct.unpack_from(_FORMATS[ctype], ctypes.string_at(storage, 8))[0]
    address, flags, *rest, rank = _MAP.unpack(ctypes.string_at(storage, _MAP.size))
    shape, strides, box = (tuple(reversed(rest[start : start + rank])) for start in (0, 5, 10))
    return SimpleNamespace(address=address, flags=flags, shape=shape, byte_strides=strides[:-1], box=box)


def tensor_at(address, dtype, shape, strides):
    """The memory that a kernel would see."""
    count = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return torch.frombuffer(memory, dtype=dtype).as_strided(shape, strides)


def mapped(tensor_map, dtype):
    strides = (*(stride // dtype.itemsize for stride in tensor_map.byte_strides), 1)
    return tensor_at(tensor_map.address, dtype, tensor_map.shape, strides)
