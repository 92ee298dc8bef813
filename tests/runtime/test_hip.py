from dataclasses import replace

import pytest

from gemmforge.runtime.binary import Binary
from gemmforge.runtime.device import DriverError
from gemmforge.runtime.function import Function
from gemmforge.runtime.launch import Parameter
from tests.support.fake_driver import FakeGpu
from tests.support.fake_kernel import LAUNCH, SIGNATURE, arguments

POINTERS = replace(
    LAUNCH,
    parameters=(
        *(Parameter(name, "pointer", "pointer", name) for name in ("a", "b", "result")),
        *LAUNCH.parameters[3:],
    ),
    threads=256,
    shared_bytes=65536,
)


@pytest.fixture
def amd(monkeypatch):
    fake = FakeGpu(monkeypatch, vendor="hip", name="Fake MI300X", multi_processor_count=4)
    fake.add(POINTERS)
    return fake


def function_on(fake, launch=POINTERS, target="gfx942"):
    return Function(SIGNATURE, [Binary(launch, target, "gluon", b"hsaco")], fake.open)


def test_calls_and_argument_bytes(amd):
    function = function_on(amd)
    calls = [arguments(m=1000, n=512), arguments(m=1000, n=512) | {"alpha": 0.5}]
    for turn, given in enumerate(calls):
        amd.thread.stream = turn << 40
        result = function(**given)
        launch = amd.launches[-1]
        assert (launch["blocks"], launch["threads"], launch["shared"], launch["stream"]) == (8, 256, 65536, turn << 40)
        assert launch["values"] == {
            **{name: given[name].data_ptr() for name in ("a", "b", "bias", "c")},
            **{"result": result.data_ptr(), "c_rows": 1000, "c_stride": 512, "c_item": 4, "alpha": given["alpha"]},
            **{"m": 1000, "n": 512, "k": 16, "scratch.0": 0},
        }
    assert [(call["image"], call["relaxed"]) for call in amd.named("hipModuleLoadData")] == [(b"hsaco", 1)]
    (occupancy,) = amd.named("hipModuleOccupancyMaxActiveBlocksPerMultiprocessor")
    assert (occupancy["threads"], occupancy["shared"]) == (256, 65536)


@pytest.mark.filterwarnings("ignore:A binary is left out")
def test_errors(amd):
    with pytest.raises(RuntimeError, match="is gfx942; there are binaries for gfx950"):
        function_on(amd, target="gfx950")(**arguments())
    with pytest.raises(DriverError, match="tensor maps"):
        function_on(amd, LAUNCH)(**arguments())
    amd.failures["hipModuleLoadData"] = 200
    with pytest.raises(DriverError, match="hipModuleLoadData failed on Fake MI300X: hipErrorInvalidImage"):
        function_on(amd)(**arguments())
    assert not amd.launches
