from benchmarks.targets import PAGE, recorded, renewed


def test_the_page_is_current():
    page = PAGE.read_text()
    assert renewed(page) == page, "run `python -m benchmarks.targets`"


def test_a_binary_counts_once_at_its_best_evidence():
    def result(**evidence):
        common = {"recipe": "linear", "target": "sm_80", "backend": "gluon"}
        return {"kernels": [common | {"sha256": binary, "evidence": level} for binary, level in evidence.items()]}

    before = {"sm_80": {"gluon": {"compiled": 9}, "cutedsl": {"proxy": 3}}}
    after = recorded(before, [result(x="proxy", y="compiled"), result(x="simulated", y="simulated")])
    assert after == {"sm_80": {"gluon": {"proxy": 1, "simulated": 1}, "cutedsl": {"proxy": 3}}}
