import math

import pytest

from gemmforge.bench.machine import Machine
from gemmforge.build.executors import executor
from gemmforge.build.options import Options
from gemmforge.tune.cluster import Logs, Settings, time_searches
from gemmforge.tune.search import plan_searches
from tests.support.prebuilt import TARGET, kernels_of

pytestmark = pytest.mark.gpu


def test_a_job_times_the_binaries_that_it_carries(tmp_path):
    searches = plan_searches(kernels_of("linear", TARGET.backends[0]), 0, Options(tmp_path))
    with executor(1) as pool:
        settings = Settings(Machine, keep=4, seconds=0.002, until=math.inf)
        [(search, log)] = time_searches(pool, searches, settings, Logs(tmp_path, resume=True), print)
    assert log.path.is_file() and log.pending(search) == []
    assert [line for line in log.lines if "failure" in line] == []
    assert any("checked" in line for line in log.lines)
