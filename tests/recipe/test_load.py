from fractions import Fraction
from pathlib import Path

import pytest

from gemmforge.dtypes import BF16, E4M3, E8M0, F16, F32, I32, U4
from gemmforge.epilogue.ir import Extent, Group, Input, Shape
from gemmforge.errors import Position, RecipeError
from gemmforge.recipe.load import find_recipe_files, load_recipe, load_recipes, recipes_from_text
from gemmforge.recipe.model import Operand, Output, Scale, Size
from gemmforge.targets import TARGETS
from tests.support.recipe_text import MINIMAL, OPERANDS, load

SAMPLES = Path(__file__).parents[1] / "recipes"


@pytest.mark.parametrize("path", find_recipe_files([SAMPLES / "good"]), ids=lambda path: path.stem)
def test_good_samples(path):
    names = ["addmm_bf16", "addmm_f16"] if path.stem == "addmm" else [path.stem]
    assert [recipe.name for recipe in load_recipes(path)] == names


@pytest.mark.parametrize(
    ("name", "line", "column", "phrases"),
    [
        ("duplicate_key", 7, 5, ["line 6"]),
        ("group_size", 5, 26, ["32 or 64"]),
        ("misspelt_key", 4, 1, ['"epilogue"']),
        ("misspelt_op", 6, 9, ['"sigmoid"']),
        ("unknown_layout", 2, 9, ["nn, nt, tn, tt"]),
        ("width_mismatch", 10, 19, ["[m, n/2] and [n]", "before the split", "shape [n/2]"]),
        ("wrong_vendor", 6, 11, ["Use gluon"]),
    ],
)
def test_bad_samples(name, line, column, phrases):
    path = SAMPLES / "bad" / f"{name}.yaml"
    with pytest.raises(RecipeError) as caught:
        load_recipes(path)
    assert str(caught.value).startswith(f"{path}:{line}:{column}: ")
    assert all(phrase in str(caught.value) for phrase in phrases)


def test_defaults():
    recipe = load(MINIMAL + "inputs:\ngroups: ~\nshapes: null\ntargets:\nmatrix:\n")
    assert (recipe.name, recipe.layout, recipe.problem, recipe.acc) == ("kernel", "nt", "dense", F32)
    assert (recipe.epilogue, recipe.inputs, recipe.file_name) == ("out = acc", (), "kernel.yaml")
    assert not (recipe.gather or recipe.scatter or recipe.fast_math or recipe.fast_accum)
    assert {item.target.name for item in recipe.wanted} == set(TARGETS)
    assert not any(item.target_named or item.backend_named for item in recipe.wanted)
    assert Size(4096, 4096, 4096) in recipe.shapes
    assert load(MINIMAL + "problem: ragged_k").layout == "tn"
    assert load("a: int8\nb: i8\noutputs: {out: i32}").acc is I32


def test_every_key():
    recipe = load("""\
format: "1"
name: experts
doc: Up.
problem: Ragged_M
layout: NT
a: {dtype: half}
b: {dtype: u4, scale: {dtype: torch.bfloat16, block: [1, "128"]}, zero: yes}
gather: true
scatter: True
fast_math: on
inputs: {z: float, bias: {shape: [e, n], dtype: BF16}}
groups: {pair: {axis: 1, size: 2, order: Chunked}}
outputs: {bias2: {dtype: float8_e4m3fn, layout: col}, acc: f32}
epilogue: bias2 = acc + bias
shapes: [{m: 064, n: 8_192, k: 1e3, e: 8}]
""")
    assert (recipe.name, recipe.doc, recipe.problem, recipe.layout) == ("experts", "Up.", "ragged_m", "nt")
    assert (recipe.a, recipe.b) == (Operand(F16), Operand(U4, Scale(BF16, (1, 128)), zero=True))
    assert recipe.gather and recipe.scatter and recipe.fast_math
    assert recipe.inputs == (Input("z", None), Input("bias", BF16, Shape(None, Extent()), per_expert=True))
    assert recipe.groups == (Group("pair", "n", 2, chunked=True),)
    assert recipe.outputs == (Output("bias2", E4M3, column_major=True), Output("acc", F32))
    assert recipe.shapes == (Size(64, 8192, 1000, 8),)
    assert recipe.position("b.scale.block") == Position("kernel.yaml", 7, 47)
    assert recipe.position("a.transform") == Position("kernel.yaml", 6, 1)


@pytest.mark.parametrize(
    ("written", "shape", "table"),
    [
        ("[]", Shape(), ()),
        ("[M, N]", Shape(Extent(), Extent()), ()),
        ("[m, 2 * n]", Shape(Extent(), Extent(Fraction(2))), ()),
        ("[n*4]", Shape(None, Extent(Fraction(4))), ()),
        ("[n // 2]", Shape(None, Extent(Fraction(1, 2))), ()),
        ("[m/band, n/2/block]", Shape(Extent(group=8), Extent(Fraction(1, 2), 128)), ()),
        ("[any, 064]", Shape(), (None, 64)),
    ],
)
def test_input_shapes(written, shape, table):
    groups = "groups: {band: {axis: 0, size: 8}, block: {axis: n, size: 128}}\n"
    (item,) = load(f"{MINIMAL}{groups}inputs: {{x: {{shape: {written}, dtype: f32}}}}").inputs
    assert (item.shape, item.table) == (shape, table)


def test_an_input_may_take_the_name_of_an_argument_that_is_absent():
    names = ["a_scale", "b_zero", "M", "gl", "no", "on", "null", "sum", "match"]
    recipe = load(MINIMAL + "inputs:\n" + "".join(f"  {name}: float\n" for name in names))
    assert [item.name for item in recipe.inputs] == names


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        ("SM90", [("sm_90a", "cutedsl", False), ("sm_90a", "gluon", False)]),
        ("[gfx942, GFX950]", [("gfx942", "gluon", False), ("gfx950", "gluon", False)]),
        ("{sm_90: CuTeDSL, gfx950: }", [("sm_90a", "cutedsl", True), ("gfx950", "gluon", False)]),
        ("[{sm_80: [gluon, cutedsl]}]", [("sm_80", "gluon", True), ("sm_80", "cutedsl", True)]),
    ],
)
def test_targets(written, wanted):
    found = load(f"{MINIMAL}targets: {written}").wanted
    assert [(item.target.name, item.backend, item.backend_named) for item in found] == wanted
    assert all(item.target_named for item in found)


MX = "scale: {dtype: e8m0, block: [1, 32]}"


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("e4m3", "e5m2"),
        (f"e4m3, {MX}", "e4m3"),
        (f"e2m1, {MX}", "e2m1"),
        ("e5m2", f"e2m1, {MX}"),
        ("bf16", f"e2m1, {MX}"),
        ("f16", f"e4m3, {MX}"),
    ],
)
def test_operands_that_pair(a, b):
    recipe = load(f"a: {{dtype: {a}}}\nb: {{dtype: {b}}}\noutputs: {{out: f32}}")
    for operand, written in ((recipe.a, a), (recipe.b, b)):
        assert operand == Operand(operand.dtype, Scale(E8M0, (1, 32)) if MX in written else None)
        assert operand.dtype.name == written.split(",")[0]


def test_transforms_by_name_and_number():
    recipe = load("a: {dtype: f16, transform: 1}\nb: {dtype: f16, transform: LDMatrix}\nacc: f16\noutputs: {out: f16}")
    assert (recipe.a.transform, recipe.b.transform, recipe.acc) == ("inter_warp", "ldmatrix", F16)


def test_default_shapes_meet_the_rules_on_n():
    recipe = load(MINIMAL + "groups: {p: {axis: n, size: 2}, g: {axis: n, size: 96}}\n" + _JOINED)
    assert {size.n for size in recipe.shapes} == {4128}


_JOINED = "epilogue: x = sum(acc, g); out = join(x, x, p)"


def test_a_matrix_fills_names_keys_and_the_epilogue():
    recipes = recipes_from_text(
        "name: $t_${op}x\ndoc: $op, $5, $top\nmatrix: {t: [bf16, f16], op: [relu, tanh], to: gfx942}\n"
        "a: $t\nb: $t\nepilogue: out = $op(acc)\noutputs: {out: $t}\ntargets: {$to: gluon}"
    )
    assert [recipe.name for recipe in recipes] == ["bf16_relux", "bf16_tanhx", "f16_relux", "f16_tanhx"]
    last = recipes[-1]
    assert (last.a.dtype, last.program.results["out"].op, last.doc) == (F16, "tanh", "tanh, $5, $top")
    assert [item.target.name for item in last.wanted] == ["gfx942"]


def test_picking_one_recipe_of_a_matrix():
    path = SAMPLES / "good" / "addmm.yaml"
    assert load_recipe(path, "addmm_f16").a.dtype is F16
    with pytest.raises(RecipeError, match="addmm_bf16, addmm_f16"):
        load_recipe(path)
    with pytest.raises(RecipeError, match='Did you mean "addmm_f16"'):
        load_recipe(path, "addmm_fp16")


def test_anchors_and_merge_keys():
    recipe = load(
        OPERANDS + "inputs:\n  x: &x {shape: [n], dtype: f32}\n  y: *x\n  z: &z {dtype: f16, <<: *x}\n"
        "  w: {<<: [*z, *x], shape: [m]}\noutputs: {out: f32}"
    )
    assert [(item.dtype, item.shape.rows is None) for item in recipe.inputs] == [
        (F32, True),
        (F32, True),
        (F16, True),
        (F16, False),
    ]


def test_finding_files(tmp_path):
    for name in ("b.yml", "a.YAML", "._a.yaml", "notes.txt"):
        (tmp_path / name).write_text(MINIMAL)
    (tmp_path / "empty.yaml").mkdir()
    found = find_recipe_files([tmp_path / "b.yml", tmp_path, tmp_path / "notes.txt"])
    assert [path.name for path in found] == ["b.yml", "a.YAML", "notes.txt"]
    with pytest.raises(RecipeError, match="holds no recipe"):
        find_recipe_files([tmp_path / "empty.yaml"])
    with pytest.raises(RecipeError, match=r'Did you mean "b\.yml"'):
        find_recipe_files([tmp_path / "b.ym"])
    for path in (tmp_path, tmp_path / "missing" / "x.yaml", tmp_path / "b.yml" / "x.yaml"):
        with pytest.raises(RecipeError, match="cannot read"):
            load_recipes(path)
