import pkgutil

import pytest
import torch

import gemmforge
from gemmforge.build import device
from gemmforge.paths import RECIPES
from tests.support.fake_toolchain import write_recipe

ENTRY_POINTS = [gemmforge.load, gemmforge.reference, gemmforge.simulate]


def operands(where="cpu"):
    generator = torch.Generator().manual_seed(0)
    return [torch.randint(-2, 3, shape, generator=generator).to(where, torch.bfloat16) for shape in ((9, 64), (24, 64))]


def test_no_module_can_hide_a_public_name():
    """Importing gemmforge.x binds the attribute x, whatever was there."""
    assert not {module.name for module in pkgutil.iter_modules(gemmforge.__path__)} & set(gemmforge.__all__)


@pytest.mark.parametrize("entry", [gemmforge.reference, gemmforge.simulate])
def test_a_recipe_of_a_matrix_runs_on_the_cpu(entry):
    a, b = operands()
    assert torch.equal(entry(RECIPES / "matmul.yaml", name="matmul_nt_bf16")(a, b), a @ b.T)


@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize("keys", [{"a": "bf17"}, {"name": "g_$t", "matrix": "{t: [x, y]}"}])
def test_a_bad_recipe_raises_recipe_error(tmp_path, entry, keys):
    path = tmp_path / "gemm.yaml"
    path.write_text(
        "".join(f"{k}: {v}\n" for k, v in {"a": "bf16", "b": "bf16", "outputs": "{out: f32}", **keys}.items())
    )
    with pytest.raises(gemmforge.RecipeError, match=r"gemm\.yaml:\d+:\d+: "):
        entry(path)


def test_simulate_names_the_nearest_target():
    with pytest.raises(ValueError, match='Did you mean "gfx950"'):
        gemmforge.simulate(RECIPES / "linear.yaml", target="gfx95")


def test_load_says_what_works_without_a_gpu(monkeypatch):
    monkeypatch.setattr(device, "local_gpus", lambda: (device.Gpu("Tesla T4", "sm_75", "CUDA 12.0"),))
    with pytest.raises(RuntimeError, match=r"this host has Tesla T4 \(sm_75\)\. gemmforge\.simulate"):
        gemmforge.load(RECIPES / "linear.yaml")


def test_load_builds_for_the_local_gpu(tmp_path, monkeypatch, fake_toolchain):
    monkeypatch.setattr(device, "local_gpus", lambda: (device.Gpu("MI300X", "gfx942", "amdgpu"),))
    function = gemmforge.load(write_recipe(tmp_path), out=tmp_path / "out")
    assert {binary.target for binary in function.binaries} == {"gfx942"}
    with pytest.raises(gemmforge.RecipeError, match="cannot be built for gfx942"):
        gemmforge.load(write_recipe(tmp_path, targets="[sm_90a]"), out=tmp_path / "out")
    with pytest.raises(RuntimeError, match=r"(?s)could not be built.*SIGABRT"):
        gemmforge.load(write_recipe(tmp_path, doc="abort"), out=tmp_path / "out")


@pytest.mark.gpu
def test_a_loaded_kernel_runs():
    a, b = operands("cuda")
    assert torch.equal(gemmforge.load(RECIPES / "matmul.yaml", name="matmul_nt_bf16")(a, b), a @ b.T)
