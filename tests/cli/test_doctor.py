import json
import sys

import pytest

from gemmforge.build import device, toolchain
from gemmforge.cli import main


@pytest.fixture
def doctor(run, monkeypatch):
    """On a made-up host. Importing the real libraries would take seconds."""
    main.get_command(None, "doctor")
    module = sys.modules["gemmforge.cli.doctor"]

    def doctor(
        status=0, gpus=(), torch="2.13.0+cpu None False", triton="3.9.0", broken="", missing="", triton_name="triton"
    ):
        def probe(code):
            return (False, "ImportError: libfoo.so") if broken and broken in code else (True, torch)

        monkeypatch.setattr(module, "_probe", probe)
        monkeypatch.setattr(device, "local_gpus", lambda: gpus)
        monkeypatch.setattr(toolchain, "nvidia_tool", lambda name: toolchain.PACKAGE / name)
        monkeypatch.setattr(toolchain, "_version", {triton_name: triton, "nvidia-cutlass-dsl": "4.9.0"}.get)
        monkeypatch.setattr(toolchain, "_importable", lambda name: name != missing)
        report = json.loads(run("doctor", "--json", status=status).stdout)
        return {(each["subject"], each["status"]): each["detail"] for each in report["findings"]}, report["gpus"]

    return doctor


H100 = device.Gpu("NVIDIA H100 80GB HBM3", "sm_90", "CUDA 13.0")


def test_having_no_gpu_or_an_old_compiler_is_no_fault(doctor):
    findings, gpus = doctor(triton="3.6.0")
    assert gpus == []
    assert "needs triton 3.8 or 3.9, and 3.6.0 is installed" in findings["gluon", "note"]
    assert findings["cutedsl", "ok"] == "nvidia-cutlass-dsl 4.9.0"


def test_a_gpu_is_reported_with_its_target_and_driver(doctor):
    findings, gpus = doctor(gpus=(H100,), torch="2.11.0+cu130 13.0 True")
    assert [gpu["target"] for gpu in gpus] == ["sm_90a"]
    assert findings["driver", "ok"] == "CUDA 13.0"


def test_a_cpu_build_of_torch_beside_a_gpu_is_a_problem(doctor):
    assert "is a CPU build" in doctor(1, gpus=(H100,))[0]["torch", "problem"]


def test_a_compiler_that_cannot_be_imported_is_a_problem(doctor):
    assert "libfoo.so" in doctor(1, broken="cutlass")[0]["cutedsl", "problem"]


def test_a_compiler_that_pip_lists_without_its_files_is_a_problem_with_a_cure(doctor):
    detail = doctor(1, missing="cutlass")[0]["cutedsl", "problem"]
    assert "-m pip install --force-reinstall --no-deps nvidia-cutlass-dsl==" in detail
    assert "nvidia-cutlass-dsl-libs-base==" in detail


@pytest.mark.parametrize("name", ["triton-rocm", "pytorch-triton-rocm"])
def test_the_triton_of_rocm_is_a_compiler(doctor, name):
    assert doctor(triton="3.8.0+git1", triton_name=name)[0]["gluon", "ok"] == f"{name} 3.8.0+git1"
    assert toolchain.compiler_version("gluon") == "3.8.0+git1"


def test_the_unrelated_package_of_the_same_name_is_a_problem(doctor, tmp_path, monkeypatch):
    (tmp_path / "gemmforge-0.0.207.dist-info").mkdir()
    (tmp_path / "gemmforge-0.0.207.dist-info/METADATA").write_text("Name: gemmforge\nVersion: 0.0.207\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "pip uninstall gemmforge" in doctor(1)[0]["gemmforge", "problem"]


def test_this_install_is_sound(run):
    assert "\nok      torch " in run("doctor").stdout
