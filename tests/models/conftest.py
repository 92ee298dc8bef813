import pytest

from tests.support.models import model_sources
from tests.support.oracle_device import wheel_on_oracles


@pytest.fixture(scope="session")
def kernels(tmp_path_factory):
    """A wheel with `models`, whose kernels are their `reference` functions."""
    return wheel_on_oracles("modeller", model_sources(), tmp_path_factory.mktemp("modeller"))
