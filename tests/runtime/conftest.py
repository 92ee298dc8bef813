import pytest

from tests.support.fake_driver import FakeGpu


@pytest.fixture
def fake(monkeypatch):
    fake = FakeGpu(monkeypatch)
    yield fake
    assert not fake.errors
