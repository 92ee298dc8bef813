"""The comparison that the other tests rest on: it lets additions pass, and nothing else."""

import pytest

from tests.released.describe import describe_keys, describe_signature, describe_values


@pytest.mark.parametrize(
    ("today", "kept"),
    [
        (lambda a, b=1, c=0, *, out=None, more=None: None, True),
        (lambda a, b=1, *, out=None, more: None, False),
        (lambda a, c=0, b=1, *, out=None: None, False),
        (lambda a, b=2, *, out=None: None, False),
        (lambda x, b=1, *, out=None: None, False),
        (lambda a, *, b=1, out=None: None, False),
        (lambda a, /, b=1, *, out=None: None, False),
        (lambda a, b=1: None, False),
    ],
)
def test_signatures(today, kept):
    released = set(describe_signature("f", lambda a, b=1, *, out=None: None))
    assert (released <= set(describe_signature("f", today))) == kept


@pytest.mark.parametrize(
    ("today", "keys_kept", "values_kept"),
    [
        ({"rows": [{"m": 1, "log": None, "new": 0}], "new": 0}, True, True),
        ({"rows": [{"m": 2, "log": "text"}]}, True, False),
        ({"rows": [{"m": 1, "log": None}] * 2}, True, False),
        ({"rows": [{"m": "1", "log": None}]}, False, False),
        ({"rows": [{"m": 1}]}, False, False),
        ({"rows": []}, False, False),
    ],
)
def test_json(today, keys_kept, values_kept):
    released = {"rows": [{"m": 1, "log": None}]}
    assert (set(describe_keys("x", released)) <= set(describe_keys("x", today))) == keys_kept
    assert (set(describe_values("x", released)) <= set(describe_values("x", today))) == values_kept
