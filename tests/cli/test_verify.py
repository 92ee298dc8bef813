import json

import pytest

from gemmforge.build import toolchain
from gemmforge.build.store import Failed
from gemmforge.targets import TARGETS
from tests.support.fake_toolchain import write_recipe


def test_wrong_results_exit_with_1_and_what_cannot_run_is_noted(run, tmp_path, fake_toolchain, monkeypatch):
    def verify_kernels(kernels, options, again):
        kernels[2].results.save("simulated", {})
        return [Failed(kernels[3].recipe, kernels[3].plan, "row 3 is wrong")]

    monkeypatch.setattr("gemmforge.verify.run.verify_kernels", verify_kernels)
    result = run("verify", write_recipe(tmp_path), "--json", status=1)
    report = json.loads(result.stdout)
    assert [entry["evidence"] for entry in report["kernels"]] == ["compiled", "compiled", "simulated", "compiled"]
    assert [entry["problem"] for entry in report["failures"]] == ["row 3 is wrong"]
    assert "2 kernels not checked (cutedsl for sm_90a)" in result.stderr


def test_the_local_gpu_checks_every_time_and_the_simulator_once(run, tmp_path, fake_toolchain, monkeypatch):
    repeated = {}

    def verify_kernels(kernels, options, again):
        repeated.update({built.plan.target.name: again for built in kernels})
        return []

    monkeypatch.setattr("gemmforge.verify.run.verify_kernels", verify_kernels)
    fake_toolchain.local = TARGETS["gfx942"]
    for flags in ([], ["--again"]):
        run("verify", write_recipe(tmp_path), "--target", "gfx942", "--target", "gfx950", *flags)
        assert repeated == {"gfx942": True, "gfx950": bool(flags)}


@pytest.mark.skipif(not toolchain.compiler_version("gluon"), reason="needs triton")
def test_a_real_kernel_gains_evidence_that_later_builds_report(run, tmp_path, monkeypatch):
    from gemmforge.plan import candidates

    every_chain = candidates.fallback_chains
    monkeypatch.setattr(candidates, "fallback_chains", lambda *arguments: every_chain(*arguments)[-1:])
    arguments = (write_recipe(tmp_path), "--target", "sm_90a", "--backend", "gluon", "--json")
    [verified] = json.loads(run("verify", *arguments).stdout)["kernels"]
    [built] = json.loads(run("build", *arguments).stdout)["kernels"]
    assert verified["evidence"] in ("simulated", "hardware")
    assert built == {**verified, "cached": True}
