"""A released benchmark result opens whole. Nothing here depends on its rows or figures."""

import json

import pytest

from tests.released.describe import assert_values_kept
from tests.released.verbs import invoke


@pytest.fixture
def path(release):
    return release / "benchmark.json"


@pytest.fixture
def stored(path):
    return json.loads(path.read_text())


@pytest.fixture
def bench(release, tmp_path):
    return lambda *words: invoke("bench", release / "recipes" / "linear.yaml", "--out", tmp_path, *words)


def status_of(result):
    """A row in which one of our own kernels failed makes `bench` exit with 1."""
    failed = [name for row in result["rows"] for name in row["failures"]]
    missing = any("ours" not in row["figures"] for row in result["rows"])
    return int(missing or any(name.startswith(("ours", "cutedsl", "gluon")) for name in failed))


def test_from_prints_every_stored_value(bench, path, stored):
    ran = bench("--from", path, "--json")
    assert ran.exit_code == status_of(stored), ran.output
    assert_values_kept("result", stored, json.loads(ran.stdout))


def test_from_reports_on_every_recipe(bench, path, stored, tmp_path):
    ran = bench("--from", path)
    assert ran.exit_code == status_of(stored), ran.output
    page = (tmp_path / "bench" / "report.html").read_text()
    assert stored["machine"]["gpu"] in page
    assert {row["recipe"] for row in stored["rows"] if row["recipe"] not in page} == set()


def test_against_finds_no_regression_in_the_same_result(bench, path, stored):
    ran = bench("--from", path, "--against", path)
    assert ran.exit_code == status_of(stored), ran.output
    assert "failed:" not in ran.stderr


def test_against_finds_every_row_that_became_slower(bench, path, stored, tmp_path):
    slowed = [row for row in stored["rows"] if {"ours", "torch.mm" if row["host"] else "bare"} <= set(row["figures"])]
    for row in slowed:
        row["figures"]["ours"]["microseconds"] *= 2 + (row["noise"] or 0)
    (tmp_path / "slower.json").write_text(json.dumps(stored))
    ran = bench("--from", tmp_path / "slower.json", "--against", path)
    assert ran.exit_code == 1, ran.output
    assert ran.stderr.count("failed:") == len(slowed) > 0
