"""Stream-K on the whole GPU. `verify` checks its results for every binary, and the soak beside a hog."""

import pytest
import torch

from gemmforge.build.function import function_of
from gemmforge.plan.scheduler import work_of
from gemmforge.recipe.model import Size
from gemmforge.runtime.stream_k import Cut
from gemmforge.verify import check_call, make_arguments
from tests.gpu.hog import half_of_the_sms_held
from tests.support.prebuilt import TARGET, kernels_of

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(TARGET.name != "sm_90a", reason="only Hopper's kernels have it")]
SIZE = Size(1100, 5120, 2048)


def shared(name, cut):
    built = next(each for each in kernels_of(name, "cutedsl") if each.launch.stream_k)
    function = function_of([built]).pinned(splits=1, cut=cut)
    assert function.choose(work_of(built.recipe, SIZE), torch.device("cuda:0")).geometry.stream_k.cut == cut
    arguments = make_arguments(built.recipe, SIZE, "cuda")
    first = function(**arguments)
    assert (verdict := check_call(built.recipe, arguments, first)).ok, str(verdict)
    return lambda: function(**arguments), first


@pytest.mark.parametrize("cut", [Cut(1, True), Cut(3, True), Cut(4, False)], ids=str)
@pytest.mark.parametrize("name", ["linear", "fp8_blockwise", "w4a16"])
def test_bits_repeat_on_streams_beside_a_hog_and_whatever_the_workspace_held(name, cut):
    call, first = shared(name, cut)
    streams = [torch.cuda.Stream() for _ in range(3)]

    def on_each_stream(byte):
        for stream in streams:
            with torch.cuda.stream(stream):
                torch.full([2**27], byte, dtype=torch.uint8, device="cuda")  # the allocator's next block
                yield from (call() for _ in range(4))

    torch.cuda.synchronize()
    for byte in (0, 1, 255):
        results = list(on_each_stream(byte))
        torch.cuda.synchronize()
        assert all(torch.equal(result, first) for result in results)
        del results
    with half_of_the_sms_held(first.device, streams):
        results = list(on_each_stream(2))
    assert all(torch.equal(result, first) for result in results)


def test_a_graph_replays_it():
    call, first = shared("linear", Cut(2, True))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = [call() for _ in range(3)]
    for _ in range(3):
        for result in results:
            result.zero_()
        graph.replay()
        assert all(torch.equal(result, first) for result in results)
