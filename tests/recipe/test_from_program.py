import json
from dataclasses import replace
from fractions import Fraction

import pytest

from gemmforge.backends.render import render
from gemmforge.build.files import sha256
from gemmforge.build.results import Results
from gemmforge.build.store import Built
from gemmforge.dtypes import BF16, E2M1, E4M3, F16, F32, I8, U4
from gemmforge.epilogue import ir
from gemmforge.epilogue.infer import Builder
from gemmforge.errors import Position, RecipeError
from gemmforge.package.contents import package_files
from gemmforge.paths import RECIPES
from gemmforge.plan.candidates import fallback_chains
from gemmforge.plan.tables import Entry, Range, read_tuning, write_tuning
from gemmforge.recipe.from_program import recipe_from_program
from gemmforge.recipe.load import find_recipe_files, load_recipes, recipes_from_text
from gemmforge.recipe.model import Operand, Output, Scale, Size
from gemmforge.recipe.serial import fingerprint, from_json, to_json
from gemmforge.recipe.signature import signature_of
from gemmforge.targets import BACKENDS, DEFAULT_TARGET
from tests.support.oracle_device import whole_views
from tests.support.random_recipes import random_recipe
from tests.support.simulated import assert_simulates

ORIGIN = Position("forward.yaml", 9, 1)
NODE = Position("forward.yaml", 5, 7)

BIAS = ir.Input("bias", BF16, ir.Shape(cols=ir.Extent()))
PAIR, BLOCK = ir.Group("pair", "n", 2, chunked=True), ir.Group("block", "n", 32)
ACC = ir.Acc(kind="float", shape=ir.FULL, position=NODE)

EPILOGUE = "gate, up = split(acc + bias, pair)\ny = silu(gate) * up\nscale = amax(abs(y), block) + 1\nout = y / scale\n"
TWIN = {
    "a": "bf16",
    "b": "bf16",
    "inputs": {"bias": {"shape": ["n"], "dtype": "bf16"}},
    "groups": {"pair": {"axis": "n", "size": 2, "order": "chunked"}, "block": {"axis": "n", "size": 32}},
    "epilogue": EPILOGUE,
    "outputs": {"out": "bf16", "scale": "f32"},
}


def make(out=ACC, name="derived", **keys):
    keys = {"a": Operand(BF16), "b": Operand(BF16), "outputs": [Output("out", F32)], **keys}
    program = out if isinstance(out, ir.Program) else ir.Program({"out": out}, {})
    return recipe_from_program(name, program, position=ORIGIN, **keys)


def node(cls, *args, kind="float", shape=ir.FULL, **fields):
    return cls(kind=kind, shape=shape, position=NODE, args=args, **fields)


def columns(scale=1, group=1):
    return ir.Shape(ir.Extent(), ir.Extent(Fraction(scale), group))


def gated(**keys):
    build = Builder(NODE, [PAIR, BLOCK])
    gate, up = build.split(build.apply("add", build.acc("float"), build.read(BIAS)), PAIR)
    y = build.apply("mul", build.apply("silu", gate), up)
    scale = build.apply("add", build.reduce("amax", build.apply("abs", y), BLOCK), build.constant(1))
    program = ir.Program({"scale": scale, "out": build.apply("div", y, scale)}, {gate: "gate", up: "up", y: "y"})
    outputs = [Output("out", BF16), Output("scale", F32)]
    return make(program, inputs=[BIAS], groups=[PAIR, BLOCK], outputs=outputs, **keys)


def smallest_plan(recipe, backend="gluon"):
    plans = [chain[0] for chain in fallback_chains(recipe, DEFAULT_TARGET, backend)]
    return min(plans, key=lambda plan: plan.tile_m * plan.tile_n)


@pytest.mark.parametrize("backend", BACKENDS)
def test_it_is_the_same_recipe_as_its_yaml_twin(backend):
    recipe, (twin,) = gated(epilogue=EPILOGUE), recipes_from_text(json.dumps(TWIN), "derived.yaml")
    assert fingerprint(recipe) == fingerprint(twin)
    assert (signature_of(recipe), recipe.shapes) == (signature_of(twin), twin.shapes)
    plan = smallest_plan(twin, backend)
    assert render(recipe, plan) == render(twin, plan)


def test_every_parsed_program_is_accepted_unchanged():
    catalogue = [recipe for file in find_recipe_files([RECIPES]) for recipe in load_recipes(file)]
    keys = "a b outputs inputs groups problem layout acc terms gather scatter"
    keys += " fast_math fast_accum wanted shapes doc epilogue"
    for parsed in (*catalogue, *map(random_recipe, range(60))):
        program = replace(parsed.program, multiples=())
        recipe = make(program, parsed.name, **{key: getattr(parsed, key) for key in keys.split()})
        assert fingerprint(recipe) == fingerprint(parsed), parsed.text
        assert signature_of(recipe) == signature_of(parsed), parsed.text


def test_equal_values_are_merged_and_results_are_converted():
    first, second = (node(ir.Pointwise, replace(ACC), op="exp") for _ in range(2))
    recipe = make(node(ir.Pointwise, first, second, op="lt", kind="bool"))
    (twin,) = recipes_from_text("{a: bf16, b: bf16, epilogue: out = exp(acc) < exp(acc), outputs: {out: f32}}")
    assert fingerprint(recipe) == fingerprint(twin)


def test_a_programs_own_rule_on_n_is_kept():
    rule = ir.Multiple(ir.Extent(), 3, "the forward pass needs it")
    assert {size.n for size in make(ir.Program({"out": ACC}, {}, (rule,))).shapes} == {4098}


def test_it_simulates_as_its_reference_computes():
    recipe = gated()
    assert_simulates(recipe, smallest_plan(recipe))


def test_a_broadcast_may_be_stored_though_yaml_cannot_write_that():
    total = node(ir.Reduce, ACC, op="sum", group=BLOCK, shape=columns(group=32))
    recipe = make(node(ir.Broadcast, total, axis="n", times=32), groups=[BLOCK])
    assert_simulates(recipe, smallest_plan(recipe))


def test_it_survives_a_round_trip_without_its_folder(tmp_path):
    data = json.loads(json.dumps(to_json(gated(tuning_folder=tmp_path))))
    again = from_json(data)
    assert to_json(again) == data
    assert (fingerprint(again), again.position("a"), again.tuning_folder) == (fingerprint(gated()), ORIGIN, None)


def test_it_takes_tuning_entries_from_its_folder(tmp_path):
    recipe = gated(tuning_folder=tmp_path / "tables")
    entry = Entry(smallest_plan(recipe), (Range(m=(1, 16)),), "Some GPU")
    assert write_tuning(recipe, [entry], BACKENDS) == tmp_path / "tables" / "some-gpu.json"
    assert read_tuning(recipe, DEFAULT_TARGET).entries == (entry,)


def test_with_no_folder_it_has_no_tables_even_beside_its_position(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    entry = Entry(smallest_plan(gated()), (Range(),), "Some GPU")
    write_tuning(gated(tuning_folder=tmp_path / "tuning"), [entry], BACKENDS)
    assert read_tuning(gated(), DEFAULT_TARGET).entries == ()
    with pytest.raises(RecipeError, match="derived has no folder for tuning tables"):
        write_tuning(gated(), [entry], BACKENDS)


def test_a_wheel_holds_its_json_and_no_yaml(tmp_path):
    recipe, source, binary = gated(), tmp_path / "kernel.py", tmp_path / "kernel.cubin"
    source.write_text("")
    binary.write_bytes(b"made up")
    plan, results = smallest_plan(recipe), Results(tmp_path, "")
    built = Built(recipe, plan, whole_views(recipe), source, binary, sha256(b"made up"), False, {}, results)
    files = package_files("kernels", "1.0", "kernels", [built])
    assert [name for name in files if name.startswith("recipes/")] == ["recipes/derived.json"]
    assert fingerprint(from_json(json.loads(files["recipes/derived.json"]))) == fingerprint(recipe)
    assert b"def derived(" in files["__init__.py"]


@pytest.mark.parametrize(
    ("keys", "path", "phrase"),
    [
        ({"name": "../x"}, "name", "not a Python identifier"),
        ({"name": "_x"}, "name", "private"),
        ({"problem": "ragged"}, "problem", 'Did you mean "ragged_'),
        ({"b": Operand(F16)}, "b.dtype", "Make b bf16"),
        ({"b": Operand(U4)}, "b", "needs a block scale"),
        ({"b": Operand(E4M3, Scale(F32, (0, 128)))}, "b.scale.block", "whole number"),
        ({"b": Operand(E4M3, Scale(F32, (1, 24)))}, "b.scale.block.1", "multiple of 16"),
        ({"acc": F16}, "acc", "Use f32"),
        ({"problem": "batched", "gather": True}, "gather", "dense and ragged_m"),
        ({"groups": [ir.Group("g", "n", 12)]}, "groups.g.size", "8 or 16"),
        ({"groups": [ir.Group("g", "m", 16)], "scatter": True}, "groups.g.axis", "scatter"),
        ({"inputs": [BIAS, BIAS]}, "inputs", "twice"),
        ({"inputs": [ir.Input("\u00b5", None)]}, "inputs", r"is read as '\u03bc'"),
        ({"inputs": [ir.Input("offsets", None)]}, "inputs.offsets", "another argument"),
        ({"inputs": [replace(BIAS, per_expert=True)]}, "inputs.bias.shape", "no dimension e"),
        ({"inputs": [replace(BIAS, dtype=None)]}, "inputs.bias.shape", "Python number"),
        ({"inputs": [replace(BIAS, table=(4,))]}, "inputs.bias.shape", "a table has lengths"),
        ({"inputs": [replace(BIAS, shape=columns(3))]}, "inputs.bias.shape", "2 and 4"),
        ({"inputs": [replace(BIAS, shape=columns(group=64))]}, "inputs.bias.shape", "no group along n"),
        ({"outputs": []}, "outputs", "no output"),
        ({"outputs": [Output("y", F32)]}, "outputs", "results are ['out']"),
        ({"outputs": [Output("out", E2M1, column_major=True)]}, "outputs.out.layout", "packed along N"),
        ({"out": ir.Program({"out": ACC}, {ACC: "d y"})}, "program.names", "identifier"),
        ({"shapes": [Size(8, 8, 0)]}, "shapes.0.k", "whole number"),
        ({"shapes": [Size(8, 8, 8, 2)]}, "shapes.0.e", "no e"),
    ],
)
def test_a_bad_key_is_refused_by_name(keys, path, phrase):
    with pytest.raises(RecipeError) as caught:
        make(**keys)
    assert caught.value.position == ORIGIN
    assert f'(at "{path}" in the recipe "{keys.get("name", "derived")}")' in caught.value.problem
    assert phrase in str(caught.value)


HALF = node(ir.Split, ACC, group=PAIR, member=0, shape=columns("1/2"))
TOTAL = node(ir.Reduce, ACC, op="sum", group=BLOCK, shape=columns(group=32))


@pytest.mark.parametrize(
    ("out", "keys", "phrase"),
    [
        (ACC, {"a": Operand(I8), "b": Operand(I8)}, "says that it is float [m, n], but is int [m, n]"),
        (replace(HALF, shape=ir.FULL), {}, "but is float [m, n/2]"),
        (node(ir.Pointwise, ACC, HALF, op="add"), {}, "do not combine"),
        (node(ir.Pointwise, ACC, ACC, ACC, op="where"), {}, "not a boolean"),
        (node(ir.Pointwise, ACC, op="add"), {}, "wrong number of arguments"),
        (node(ir.Pointwise, ACC, op="sillu"), {}, 'Did you mean "silu"'),
        (replace(TOTAL, op="max"), {}, 'Did you mean "amax"'),
        (node(ir.Read, input=BIAS, shape=BIAS.shape), {}, "not among the inputs"),
        (TOTAL, {"groups": []}, "not among the groups"),
        (replace(HALF, group=BLOCK), {}, "2 or 4 along n"),
        (replace(HALF, member=2), {}, "no member 2"),
        (node(ir.Broadcast, TOTAL, axis="n", times=16), {}, "repeated 16 times along n is not [m, n]"),
        (node(ir.Coordinate, axis="n", kind="int", shape=columns(3)), {}, "matches no value"),
        (
            ir.Program({"out": HALF, "total": TOTAL}, {}),
            {"outputs": [Output("out", F32), Output("total", F32)]},
            "before acc is split",
        ),
    ],
)
def test_a_bad_node_is_refused_at_its_position(out, keys, phrase):
    with pytest.raises(RecipeError) as caught:
        make(out, **{"groups": [PAIR, BLOCK], **keys})
    assert caught.value.position == NODE
    assert caught.value.problem.endswith('(in the recipe "derived")')
    assert phrase in str(caught.value)


def test_some_output_needs_both_axes():
    with pytest.raises(RecipeError, match="no output depends on a value with both axes"):
        make(node(ir.Read, input=BIAS, shape=BIAS.shape), inputs=[BIAS])
