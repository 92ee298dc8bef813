import json
import xml.etree.ElementTree as ET

import pytest

from gemmforge.bench.compare import compare
from gemmforge.bench.report import page, plot
from gemmforge.bench.results import BadResult, Figure, Result, Row, load_result
from gemmforge.bench.text import summary
from gemmforge.recipe.model import Size


def result(gpu="H100", m=16, noise=0.0, failures=None, **times):
    figures = {name: Figure(time, 0.01, 9) for name, time in times.items()}
    row = Row("gemm", "f", Size(m, 8, 8), figures=figures, failures=failures or {}, noise=noise)
    return Result({"gpu": gpu}, "steady", 0.5, "gemmforge bench", "2026-01-01", [row])


def regressed(old, new):
    return [change.contender for change in compare(old, new) if change.regressed]


def test_a_result_survives_its_file(tmp_path):
    result(ours=9, bare=10).save(tmp_path / "r.json")
    assert load_result(tmp_path / "r.json") == result(ours=9, bare=10)


@pytest.mark.parametrize(
    "text",
    ["", "[]", '{"format": 1}', json.dumps({**result().to_json(), "format": 2}), json.dumps(result(ours=0).to_json())],
)
def test_another_file_is_refused(tmp_path, text):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(BadResult, match=r"r\.json"):
        load_result(tmp_path / "r.json")


def test_only_our_time_over_the_baseline_can_regress():
    old = result(ours=100, gluon=100, bare=100, eager=100)
    assert regressed(old, result(ours=120, gluon=122, bare=120, eager=300)) == []
    assert regressed(old, result(ours=100, gluon=104, bare=100)) == ["gluon"]
    assert regressed(old, result(ours=100, gluon=104, bare=100, noise=0.05)) == []
    assert regressed(old, result(ours=100, bare=100, failures={"gluon": "wrong"})) == ["gluon"]
    assert regressed(old, result(failures={"ours": "died"})) == ["ours", "gluon"]


@pytest.mark.parametrize("other", [{"gpu": "H200"}, {"m": 32}])
def test_results_that_cannot_be_compared_do_not_pass(other):
    with pytest.raises(BadResult):
        compare(result(ours=1, bare=1), result(ours=1, bare=1, **other))


def test_markup_in_a_result_is_escaped():
    hostile = '<script>{{ 7 * 7 }}</script>"&'
    shown = result(gpu=hostile, failures={hostile: hostile}, ours=9, bare=10)
    shown.rows[0].recipe = shown.rows[0].pytorch = shown.rows[0].set = shown.command = hostile
    html = page(shown)
    assert "<script" not in html
    assert "&lt;script&gt;{{ 7 * 7 }}" in html
    assert "http" not in html.replace("http://www.w3.org/2000/svg", "")
    assert hostile in "".join(ET.fromstring(plot(shown.rows, hostile)).itertext())


def test_bars_are_in_proportion_and_a_cut_one_keeps_its_label():
    svg = ET.fromstring(plot(result(ours=5, compile=10, eager=42, bare=10).rows, "title"))
    bars = {bar[0].text: float(bar.get("width")) for bar in svg.iterfind("{*}rect") if len(bar)}
    assert bars == {"ours": 125, "compile": 250, "eager": 500}
    assert "» 4.20" in "".join(svg.itertext())


def test_a_row_with_no_baseline_still_shows_its_time():
    shown = result(ours=9, failures={"bare": "no such product"})
    assert "9.0 µs" in summary(shown)
    assert "no such product" in page(shown)
