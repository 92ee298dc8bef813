from pathlib import Path

import pytest

_RELEASES = sorted((Path(__file__).parent / "fixtures").iterdir())
assert _RELEASES, "no release is recorded, so these tests would all be skipped"


@pytest.fixture(params=_RELEASES, ids=lambda folder: folder.name)
def release(request):
    """The folder that record.py wrote for a release."""
    return request.param
