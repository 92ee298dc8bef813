"""What is said of a recipe or a table that does not do what its author meant."""

import json

import pytest

import gemmforge
from tests.support.fake_toolchain import write_recipe

PLAN = {"backend": "gluon", "tile_m": 64, "tile_n": 128, "tile_k": 64, "stages": 3, "warps": 4}


def write_pin(folder, recipe="linear", target="sm_90a"):
    (folder / "tuning").mkdir()
    entries = [{"recipe": recipe, "pinned": True, "plan": PLAN}]
    (folder / "tuning/h100.json").write_text(
        json.dumps({"format": 1, "gpu": "H100", "target": target, "entries": entries})
    )


@pytest.mark.parametrize(
    ("pin", "said"),
    [
        ({"recipe": "Linear"}, 'no recipe here is named "Linear". Did you mean "linear"?'),
        ({"recipe": "sibling_"}, 'Did you mean "sibling"?'),
        ({"target": "H100"}, 'no target "H100". Did you mean "sm_90a"?'),
        ({"target": "sm_90b"}, 'Did you mean "sm_90a"?'),
        ({"recipe": "sibling"}, ""),
        ({"target": "gfx950"}, ""),
    ],
)
def test_a_pin_that_nothing_can_use(run, tmp_path, pin, said):
    write_recipe(tmp_path, "sibling")
    write_pin(tmp_path, **pin)
    (tmp_path / "tuning/._h100.json").write_bytes(b"\0\5\26\7\0\2\0\0Mac OS X")
    notes = run("check", write_recipe(tmp_path, "linear")).stderr
    assert said in notes and bool(said) == bool(notes)


def test_explain_marks_a_pinned_plan(run, tmp_path):
    write_pin(tmp_path)
    arguments = ("explain", write_recipe(tmp_path, "linear"), "--backend", "gluon")
    assert "64x128x64_s3 (pinned)" in run(*arguments).stdout
    assert [each["origin"] for each in json.loads(run(*arguments, "--json").stdout)["kernels"]][-2:] == [
        "default",
        "pinned",
    ]


@pytest.mark.parametrize("keys", [{}, {"epilogue": '"x = acc + bias\\nout = relu(acc)"'}])
def test_an_unused_input(run, tmp_path, keys):
    write_recipe(tmp_path, inputs="{bias: {shape: [n], dtype: bf16}}", **keys)
    assert 'gemm.yaml:4:10: no output of gemm depends on the input "bias"' in run("check", "gemm.yaml").stderr


def test_an_epilogue_that_costs_the_large_tiles(run, tmp_path):
    waves = " + ".join(f"sin({n} * acc) + cos({n} * acc)" for n in range(1, 5))
    notes = run("check", write_recipe(tmp_path, epilogue=f"out = {waves}")).stderr
    assert "gemm will be slow at large M on sm_90a with cutedsl: its epilogue is too long" in notes
    assert not run("check", write_recipe(tmp_path, epilogue="out = gelu(acc)")).stderr


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_100a"])
def test_the_group_that_no_tile_holds_is_blamed(run, tmp_path, target):
    keys = {"groups": "{head: {axis: n, size: 96}, rows: {axis: m, size: 512}}", "outputs": "{s: f32, t: f32}"}
    path = write_recipe(tmp_path, epilogue="s, t = sum(acc, head), sum(acc, rows)", **keys)
    assert "512 rows" in run("check", path, "--target", target, "--backend", "cutedsl", status=2).stderr


@pytest.mark.parametrize(
    ("keys", "hint"),
    [
        ({"epilogue": "out = sign(acc)"}, "Write (x > 0) - (x < 0)."),
        ({"epilogue": "out = tan(acc)"}, "Write sin(x) / cos(x)."),
        ({"epilogue": "out = asm(acc)"}, "no such function"),
        ({"epilogue": "out = torch.topk(acc)"}, "no such function"),
        ({"epilogue": "out = cast(acc, i16)"}, "no such dtype"),
        ({"prologue": "a * 2"}, "only the epilogue is programmable"),
        ({"b2": "bf16"}, "terms: 2"),
        ({"b": "i4"}, "use u4"),
        ({"b": "fp6"}, "no such dtype"),
        ({"a": "f32", "b": "f32"}, "Use tf32"),
        ({"outputs": "{out: tf32}"}, "Only `a` and `b` can be tf32"),
        ({"b": "nvfp4"}, "block scales"),
        ({"targets": "[A100]"}, 'Did you mean "sm_80"?'),
        ({"targets": "[sm_75]"}, "not supported"),
        ({"epilogue": "out = sigmod(acc)"}, 'Did you mean "sigmoid"?'),
        ({"epilog": "out = acc"}, 'Did you mean "epilogue"?'),
        ({"b": "bf17"}, 'Did you mean "bf16"?'),
    ],
)
def test_a_real_word_is_not_taken_for_a_slip(run, tmp_path, keys, hint):
    said = run("check", write_recipe(tmp_path, **keys), status=2).stderr
    assert hint in said and ("Did you mean" in said) == ("Did you mean" in hint)


@pytest.mark.parametrize("function", [gemmforge.load, gemmforge.reference, gemmforge.simulate])
@pytest.mark.parametrize(("given", "error"), [({"a": "bf16"}, TypeError), ("a: bf16\nb: bf16", gemmforge.RecipeError)])
def test_a_recipe_that_is_no_path(function, given, error):
    with pytest.raises(error, match="given by the path of its YAML file"):
        function(given)


def test_a_stored_result_needs_no_recipe_and_is_checked(run, tmp_path):
    row = {"recipe": "gemm", "fingerprint": "", "size": {"m": 8, "n": 8, "k": 8}, "flops": 1024}
    row["figures"] = {"ours": {"microseconds": 1, "spread": 0, "samples": 5}}
    result = {"format": 1, "machine": {"gpu": "H100"}, "regime": "steady", "seconds": 1, "command": "", "date": ""}
    (tmp_path / "new.json").write_text(json.dumps(result | {"rows": [row]}))
    assert "gemm" in run("bench", "--from", "new.json").stdout
    for key in ("flops", "recipe", "failures"):
        (tmp_path / "new.json").write_text(json.dumps(result | {"rows": [row | {key: None}]}))
        assert f"rows.0.{key}" in run("bench", "--from", "new.json", status=2).stderr
