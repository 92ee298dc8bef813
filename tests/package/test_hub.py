import json

import pytest
import torch

from gemmforge.package.hub import write_hub_folder
from tests.support.oracle_device import OracleDevice

RECIPE = "{name: scaled, a: bf16, b: bf16, epilogue: out = acc * %d, outputs: {out: f32}}"


def test_one_variant_a_vendor_and_nothing_stale(kernels_of, tmp_path):
    folder = write_hub_folder(
        "my_kernels", "2.1", kernels_of(RECIPE % 2, targets=("sm_86", "sm_100a", "gfx950")), tmp_path
    )
    backends = {path.parent.name: json.loads(path.read_text())["backend"] for path in folder.glob("*/*/metadata.json")}
    assert backends == {
        "torch-cuda": {"type": "cuda", "archs": ["10.0a", "8.6a"]},
        "torch-rocm": {"type": "rocm", "archs": ["gfx950"]},
    }
    (folder / "README.md").write_text("mine")
    write_hub_folder("my_kernels", "2.1", kernels_of(RECIPE % 2), tmp_path)
    assert [path.name for path in (folder / "build").iterdir()] == ["torch-cuda"]
    assert (folder / "README.md").read_text() == "mine"


def test_its_own_loader_holds_two_builds_side_by_side(kernels_of, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    kernels = pytest.importorskip("kernels")
    monkeypatch.setattr(torch.version, "cuda", "13.0")  # the loader picks a variant by this
    ones, functions = torch.ones(8, 16, dtype=torch.bfloat16), []
    for factor in (2, 3):
        builts = kernels_of(RECIPE % factor)
        folder = write_hub_folder("my_kernels", "1", builts, tmp_path / str(factor))
        module = kernels.get_local_kernel(folder, backend="cuda")
        device = OracleDevice(builts[0].recipe)
        monkeypatch.setattr(module._gemmforge.runtime.gpu, "open_gpu", lambda where, device=device: device)
        functions.append(module.scaled)
    assert [function(ones, ones)[0, 0] for function in functions] == [32, 48]
    assert not [record.message for record in caplog.records if record.levelname == "WARNING"]
