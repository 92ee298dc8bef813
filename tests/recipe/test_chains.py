import contextlib
import inspect
import random
import re
import shutil

import pytest
import torch
import yaml

import gemmforge
from gemmforge.errors import RecipeError
from gemmforge.paths import RECIPES
from gemmforge.recipe.load import load_one
from gemmforge.recipe.model import Size

MLP = {
    "arguments": ["x", "w", "down"],
    "chain": "h = swiglu(x, w)\nout = matmul_nt_bf16(h, down)",
    "results": ["out"],
}


@pytest.fixture
def write(tmp_path):
    for name in ("swiglu", "matmul", "addmm", "rms_factors", "swiglu_parts", "qkv", "w4a16", "moe_down", "swiglu_mlp"):
        shutil.copy(RECIPES / f"{name}.yaml", tmp_path)

    def do(**changes):
        keys = {key: value for key, value in (MLP | changes).items() if value is not None}
        lines = "".join(f"  {line}\n" for line in keys.pop("chain", "").splitlines())
        (tmp_path / "mine.yaml").write_text(f"chain: |\n{lines}" * bool(lines) + yaml.safe_dump(keys))
        return tmp_path / "mine.yaml"

    return do


def test_steps_are_called_as_python_would(write):
    path = write(
        arguments=["x", "w", "gain"],
        chain="x = addmm(x, w, x, beta=-2, alpha=gain)  # a comment\nh = swiglu_parts(x, w_up=w, w_gate=w)\n"
        "x = swiglu_parts(h, w, w, None)",
        results=["x", "h"],
    )
    x, w = (torch.randint(-1, 2, (rows, 16)).bfloat16() for rows in (5, 16))
    addmm, gated = (gemmforge.reference(RECIPES / f"{name}.yaml") for name in ("addmm", "swiglu_parts"))
    hidden = gated(addmm(x, w, x, 0.5, -2.0), w, w)
    for function in gemmforge.reference(path), gemmforge.simulate(path):
        torch.testing.assert_close(function(x, gain=0.5, w=w), (gated(hidden, w, w), hidden))
        with pytest.raises(TypeError, match="takes x, w, gain"):
            function(x, w)
    assert str(inspect.signature(function)) == "(x, w, gain)"


def test_an_error_in_a_call_names_the_step(write):
    x = torch.ones(16, 16).bfloat16()
    with pytest.raises(ValueError, match="must have shape") as caught:
        gemmforge.simulate(write())(x, x, x)
    assert caught.value.__notes__ == ["In the chain's step: out = matmul_nt_bf16(h, down)"]


def test_without_backward_a_gradient_is_an_error(write):
    x = torch.ones(16, 16).bfloat16().requires_grad_()
    with pytest.raises(RuntimeError, match="has no backward"):
        gemmforge.simulate(write())(x, x, x[:, :8]).sum().backward()


def test_sizes_follow_from_the_first_product(write):
    chain = load_one(write(shapes=[{"m": 64, "n": 512, "k": 96}]))
    assert [step.shapes for step in chain.steps] == [(Size(64, 512, 96),), (Size(64, 96, 256),)]


def test_a_matrix_makes_several_chains(write):
    lines = "h = matmul_nt_$t(x, w)\nout = matmul_nt_$t(h, down)"
    path = write(name="two_$t", matrix={"t": ["bf16", "f16"]}, chain=lines)
    assert load_one(path, "two_f16").arguments[0].dtypes == ("float16",)


def test_a_bad_file_beside_it_matters_only_if_it_is_called(write, tmp_path):
    (tmp_path / "broken.yaml").write_text("a: bf17\nb: bf16\noutputs: {out: bf16}")
    assert load_one(write())
    with pytest.raises(RecipeError, match=r"broken\.yaml:1.*bf17"):
        load_one(write(chain="h = broken(x, w)\nout = broken(h, down)"))


def second(line):
    return {"chain": f"h = swiglu(x, w)\n{line}"}


@pytest.mark.parametrize(
    ("changes", "line", "phrase"),
    [
        (second("out = swiglo(h, down)"), 3, 'Did you mean "swiglu"'),
        (second("out = swiglu_mlp(h, down, w)"), 3, "is a chain"),
        (second("out = matmul_nt_f16(h, down)"), 3, "bfloat16, as `out` of swiglu, but `a` of matmul_nt_f16"),
        (
            second("out = addmm(x, w, h, 1, 1)\nout = swiglu(out, down)"),
            3,
            r"\[M, N/2\] as `out` .* cannot be \[M, N\]",
        ),
        (second("out = matmul_nt_bf16(hh, down)"), 3, 'unknown name "hh"'),
        (second("out = matmul_nt_bf16(h)"), 3, "missing required arguments: b"),
        (second("out = matmul_nt_bf16(h, down, out=h)"), 3, "no `out=`"),
        (second("out = matmul_nt_bf16(h, 2)"), 3, "cannot be"),
        (second("out = matmul_nt_bf16(h, down.T)"), 3, "a name, a number or None"),
        (second("out = matmul_nt_bf16(*h)"), 3, "missing|a name, a number"),
        (second("out = addmm(h, down, None, 1, 1)"), 3, "cannot be None"),
        (second("out = addmm(h, down, x, w, 1)"), 3, "a Python number"),
        (second("out, more = matmul_nt_bf16(h, down)"), 3, "names 2, but"),
        (second("out = h + down"), 3, "not one call"),
        (second("import os"), 3, "not one call"),
        (second("out = matmul_nt_bf16(h, down"), 3, "cannot read the chain"),
        (second("out = matmul_nt_bf16(None, None)"), 3, "uses acc"),
        (second("out, rstd = rms_factors(h, None, h, down, 1e-6)"), 3, "only one of them"),
        ({"arguments": ["x", "w", "down", "spare"]}, None, 'no step takes "spare"'),
        ({"arguments": ["x", "w", "down", "x"]}, None, "listed twice"),
        ({"results": ["x"]}, None, 'no step gives "x"'),
        ({"results": []}, None, "no results"),
        ({"name": "swiglu"}, 2, "has the name of its recipe"),
        ({"chain": None}, None, '"chain" is missing'),
        ({"epilogue": "out = acc"}, None, "unknown key"),
        ({"shapes": [{"m": 8, "n": 7, "k": 8}]}, None, "n cannot be 7"),
        (
            {"arguments": ["x", "w", "s", "z"], "chain": "out = w4a16(x, w, b_scale=s, b_zero=z)", "backward": "save"},
            2,
            "cannot be derived for w4a16",
        ),
    ],
)
def test_a_bad_chain_is_refused_at_its_place(write, changes, line, phrase):
    with pytest.raises(RecipeError, match=phrase) as caught:
        load_one(write(**changes))
    assert line in (None, caught.value.position.line)


def test_an_edited_chain_loads_or_gives_a_recipe_error(write):
    path, choose, loaded = write(), random.Random(0), 0
    words = re.findall(r"\w+|.", (RECIPES / "prenorm_mlp.yaml").read_text().split("\n", 2)[2], re.DOTALL)
    shutil.copy(RECIPES / "linear_residual.yaml", path.parent)
    pieces = [*words, "-", "1e999", "inf", "True", "[]", "*", "'x'", "_", "é", "\t", "0"]
    for _ in range(400):
        edited, at = list(words), choose.randrange(len(words))
        edited[at : at + choose.randint(0, 2)] = choose.choices(pieces, k=choose.randint(0, 2))
        path.write_text("".join(edited), encoding="utf-8")
        with contextlib.suppress(RecipeError):
            loaded += bool(load_one(path))
    assert 10 < loaded < 390
