"""Runs the examples of the tutorial, and of the pages on training and architecture. The GPU is an oracle."""

import functools
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

from gemmforge.cli import main
from gemmforge.plan.candidates import admit, kernel_spec
from gemmforge.plan.tables import read_tuning
from gemmforge.recipe.load import load_recipes
from gemmforge.targets import TARGETS
from tests.support.fake_toolchain import ROOT, FakeToolchain


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def run_commands(page):
    """Those of gemmforge's that need no checkout. The compilers are fake, so their binaries cannot be verified."""
    lines = [shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines()]
    verbs = [words[1:] for words in lines if words[0] == "gemmforge" and words[1] not in ("doctor", "verify")]
    for words in (words for words in verbs if "--only" not in words):
        with pytest.MonkeyPatch.context() as patch:
            if words[0] == "wheel":
                FakeToolchain(patch.setattr)
            done = CliRunner().invoke(main, words, catch_exceptions=False)
        assert done.exit_code == 0, done.output
    [wheel] = Path("out/wheels").glob("my_kernels-*.whl")
    return zipfile.ZipFile(wheel).namelist()


def run_python(source, **names):
    exec(source.replace('"cuda"', '"cpu"'), names)
    return names


def test_the_tutorial(tmp_path, monkeypatch, kernels_of, install):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="aot_eager"))
    recipe = tmp_path / "gated_residual.yaml"
    recipe.write_text(*blocks("tutorial.md", "yaml"))
    assert "my_kernels/recipes/gated_residual.yaml" in run_commands("tutorial.md")
    install("my_kernels", kernels_of(recipe))
    on_the_cpu, in_a_model = blocks("tutorial.md", "python")
    assert run_python(on_the_cpu)["found"].shape == (5, 32)
    assert run_python(in_a_model)["y"].shape == (4, 30, 512)


def test_training(tmp_path, monkeypatch, trainer):
    monkeypatch.chdir(tmp_path)
    assert "my_kernels/training/swiglu_mlp.py" in run_commands("training.md")
    calling, pairing = blocks("training.md", "python")
    monkeypatch.setitem(sys.modules, "my_kernels", trainer)
    assert run_python(calling)["x"].grad.any()

    projection = run_python(pairing, __package__="trainer.training")["projection"]
    x, weight = (torch.randint(-2, 3, size).bfloat16().requires_grad_() for size in ((24, 16), (8, 16)))
    found, wanted = (torch.autograd.grad(y.sum(), (x, weight)) for y in (projection(x, weight), x @ weight.T))
    assert all(map(torch.equal, found, wanted))


def test_an_op_and_a_target_can_be_added_as_the_architecture_page_says(tmp_path):
    for folder in ("gemmforge", "templates"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for change in re.split(r"^--- ", "".join(blocks("architecture.md", "diff")), flags=re.MULTILINE)[1:]:
        name, *lines = change.splitlines()
        old, new = ("".join(f"{line[1:]}\n" for line in lines if line[0] in kept) for kept in (" -", " +"))
        text = (tmp_path / name).read_text()
        assert text.count(old) == 1, name
        (tmp_path / name).write_text(text.replace(old, new))
    (tmp_path / "soft.yaml").write_text("{a: bf16, b: bf16, epilogue: out = softsign(acc), outputs: {out: f32}}")
    script = """
import gemmforge, torch
a, b = torch.randint(-2, 3, (2, 24, 32)).bfloat16()
for function in gemmforge.simulate("soft.yaml", target="sm_87"), gemmforge.reference("soft.yaml"):
    torch.testing.assert_close(function(a, b), torch.nn.functional.softsign(a.float() @ b.float().T))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_architecture_page_names_files_that_exist():
    text = (ROOT / "docs" / "architecture.md").read_text()
    paths = re.findall(r"`((?:gemmforge|templates|tests)/[\w/.]*)`", text)
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []
    packages = {path.parent.name for path in (ROOT / "gemmforge").glob("*/__init__.py")}
    assert [name for name in packages if f"`{name}/`" not in text] == []


def test_the_readme(tmp_path, monkeypatch, kernels_of, install):
    monkeypatch.chdir(tmp_path)
    recipe = tmp_path / "swiglu_fp8.yaml"
    recipe.write_text(*blocks("../README.md", "yaml"))
    assert "my_kernels/recipes/swiglu_fp8.yaml" in run_commands("../README.md")
    install("my_kernels", kernels_of(recipe))
    x, weight = torch.randn(5, 64).bfloat16(), torch.randn(512, 64).bfloat16()
    made = run_python(*blocks("../README.md", "python"), x=x, weight=weight)
    assert (made["out"].shape, made["scale"].shape) == ((5, 256), (5, 2))


def test_the_pinned_plan_of_the_tuning_page(tmp_path):
    (tmp_path / "tuning").mkdir()
    (tmp_path / "tuning" / "h100.json").write_text(*blocks("tuning.md", "json"))
    [recipe] = load_recipes(Path(shutil.copy(ROOT / "recipes" / "linear.yaml", tmp_path)))
    [entry] = read_tuning(recipe, TARGETS["sm_90a"], admit).entries
    assert kernel_spec(recipe, entry.plan).launch.most_splits >= entry.ranges[0].splits == 2
