"""What is saved, what is fused, and what runs."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from gemmforge.autodiff.explain import explain
from gemmforge.autodiff.factors import row_factors
from gemmforge.build.function import linked
from gemmforge.epilogue.parse import parse_epilogue
from gemmforge.epilogue.source import EpilogueSource
from gemmforge.errors import RecipeError
from gemmforge.recipe.model import Size
from gemmforge.recipe.serial import fingerprint
from tests.support.gradients import (
    assert_right_gradients,
    catalogue_chain,
    catalogue_chains,
    differentiable,
    draw,
    in_simulator,
    on_oracles,
    written,
)
from tests.support.inline import group, tensor
from tests.support.oracle_device import oracle_function

PLAIN = {"a": "bf16", "b": "bf16", "outputs": {"out": "bf16"}}


def logged(compound):
    """Its function, and a list of the calls that it makes: (recipe, arguments, out)."""
    functions, log = [oracle_function(recipe) for recipe in compound.recipes], []
    for function in functions:

        def run(values, out=None, is_operator=False, name=function.__name__, real=function.run):
            log.append((name.rpartition("_")[0] if "__" in name else name, values, out))
            return real(values, out, is_operator)

        function.run = run
    return linked(compound, functions), log


def saved_by(function, arguments):
    """The shape and dtype of each saved tensor that holds anything, and is no argument."""
    found = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: found.append(x) or x, lambda x: x):
        function(**arguments)
    own = [x for x in found if x.numel() and not any(x is each for each in arguments.values())]
    return sorted((list(x.shape), str(x.dtype).removeprefix("torch.")) for x in own)


@pytest.mark.parametrize(
    ("epilogue", "saved"),
    [
        ("out = acc + c", []),
        ("out = gelu(acc + c)", [([37, 40], "bfloat16")]),
        ("out = where(uniform(seed, acc) < 0.1, 0, acc) + c", []),
        ("out = where(acc > 0.3, acc, c)", [([37, 40], "bool")]),
        ("out = sin(acc * 100 + c)", [([37, 40], "float32")]),
    ],
)
def test_it_saves_the_least_that_is_exact_enough(epilogue, saved):
    inputs = {"c": tensor("bf16", "m", "n"), "seed": "int"}
    for mode, wanted in (("save", saved), ("recompute", [])):
        compound = differentiable(epilogue, inputs=inputs, outputs={"out": "bf16"}, backward=mode)
        assert saved_by(on_oracles(compound), draw(compound)) == wanted
        assert_right_gradients(on_oracles(compound), compound, draw(compound))


def test_an_output_serves_as_what_is_saved():
    compound = differentiable("out = relu(acc)", outputs={"out": "bf16"})
    assert not any("saving" in recipe.name for recipe in compound.derived)


def test_a_norm_between_two_products_takes_no_pass_of_its_own():
    compound = catalogue_chain("post_attention")
    function, log = logged(compound)
    function(**draw(compound)).sum().backward()
    assert all(values[0].shape[-1] for _, values, _ in log), "every kernel multiplies"
    assert len(log) == 3 + 3 + 4  # forward, the gradients of inputs, and those of four weights
    # The gates' gradients overwrite what was saved for them.
    ((_, values, out),) = [call for call in log if call[0] == "swiglu_parts__backward"]
    assert [any(each is value for value in values) for each in out] == [True, True, False]


def test_a_norm_before_several_weights_saves_no_product():
    compound = catalogue_chain("pre_attention_64")
    arguments, (function, log) = draw(compound), logged(compound)
    assert [shape for shape, _ in saved_by(function, arguments)] == [[37], [37, 256]]  # the norm's two factors
    for used in [0, 1, 2, 3], [0], [3]:
        assert_right_gradients(function, compound, arguments, used=used)
    assert not any(call.function == ".add" for call in compound.graph.backward.backward)
    assert "rms_factors__totals" in {name for name, _, _ in log}


@pytest.mark.parametrize(
    ("factor", "epilogue", "results"),
    [
        ("sum(x * x, whole) * 0", "p, q = parts(acc * r)", []),
        ("rsqrt(sum(x * x, whole))", "p, q = parts(acc * r + r)", []),
        ("rsqrt(sum(x * x, whole))", "p, q = parts(acc * r + acc)", []),
        ("rsqrt(sum(x * x, whole))", "p, q = parts(acc * r)", ["scaled"]),
        ("rsqrt(sum(x * x, whole))", "p, q = parts(acc * r)", ["r"]),
    ],
)
def test_what_only_resembles_a_row_factor_gets_the_general_rule(factor, epilogue, results):
    first = {"epilogue": f"x = acc\nscaled = tanh(x)\nr = {factor}", "outputs": {"scaled": "bf16", "r": "f32"}}
    second = {"b": {"dtype": "bf16", "parts": ["u", "v"]}, "inputs": {"r": tensor("f32", "m")}, "epilogue": epilogue}
    lines = "scaled, r = first(x, w)\np, q = second(scaled, u, v, r)"
    files = {
        "first": PLAIN | first | {"groups": {"whole": group("n", "all")}},
        "second": PLAIN | second | {"outputs": {"p": "bf16", "q": "bf16"}},
        "both": {"arguments": [*"xwuv"], "chain": lines, "results": ["p", "q", *results], "backward": "save"},
    }
    compound = written(files, "both")
    assert not row_factors(compound.chain)
    assert_right_gradients(on_oracles(compound), compound, draw(compound))


def test_only_what_autograd_needs_is_computed():
    compound = catalogue_chain("swiglu_mlp")
    function, log = logged(compound)
    arguments = {name: x.requires_grad_(name == "down") for name, x in draw(compound).items()}
    function(**arguments).sum().backward()
    assert [name for name, _, _ in log] == ["swiglu", "matmul_nt_bf16", "product__tn_bf16"]
    log.clear()
    with torch.no_grad():
        function(**draw(compound))
    assert [name for name, _, _ in log] == ["swiglu", "matmul_nt_bf16"]


def test_a_retained_graph_gives_the_same_gradients_again():
    compound = catalogue_chain("swiglu_mlp")
    arguments = draw(compound)
    loss = on_oracles(compound)(**arguments).sum()
    first, second = (torch.autograd.grad(loss, list(arguments.values()), retain_graph=keep) for keep in (True, False))
    assert all(map(torch.equal, first, second))
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_an_unused_output_counts_as_zero_and_an_unused_input_gets_zeros():
    compound = differentiable(
        "out = tanh(acc); peak = amax(acc * c, block); big = acc > unused",
        inputs={"c": tensor("f32", "n"), "unused": tensor("f32", "m")},
        groups={"block": group("n", 8)},
        outputs={"out": "bf16", "peak": "f32", "big": "bool"},
    )
    for used in ([0], [1], [0, 1]):
        assert_right_gradients(on_oracles(compound), compound, draw(compound), used=used)


def test_an_optional_input_may_be_none():
    compound = differentiable("out = silu(acc * gain)", inputs={"gain": tensor("f32", "m") | {"default": 2}})
    assert_right_gradients(on_oracles(compound), compound, draw(compound) | {"gain": None})


@pytest.mark.parametrize("size", [(0, 16, 8), (5, 0, 8), (5, 16, 0)])
@pytest.mark.parametrize("keys", [{}, {"problem": "ragged_m", "gather": True, "scatter": True}], ids=["dense", "moe"])
def test_empty_sizes(size, keys):
    compound = differentiable("out = silu(acc + bias)", inputs={"bias": tensor("bf16", "n")}, **keys)
    arguments = draw(compound, sizes=[Size(*size, 3 if keys else 1)])
    assert_right_gradients(on_oracles(compound), compound, arguments)


def test_broadcast_batches_are_summed():
    compound = differentiable("out = silu(acc + bias)", problem="batched", inputs={"bias": tensor("bf16", "n")})
    shapes = {"a": (2, 1, 5, 8), "b": (3, 16, 8), "bias": (16,)}
    arguments = {name: torch.randn(shape).bfloat16().requires_grad_() for name, shape in shapes.items()}
    assert_right_gradients(in_simulator(compound), compound, arguments)


def test_a_chain_refuses_to_broadcast_a_result_whose_gradient_it_fuses():
    chain = {"arguments": ["x", "u", "v"], "chain": "h = f(x, u)\nh = f(h, v)", "results": ["h"], "backward": "save"}
    function = on_oracles(written({"f": PLAIN | {"problem": "batched"}, "two": chain}, "two"))
    x, v = (torch.ones(batches, 8, 8).bfloat16().requires_grad_() for batches in (1, 3))
    with pytest.raises(ValueError, match=r"\[1\] is broadcast to \[3\]"):
        function(x, x, v)


def test_a_value_that_many_steps_take():
    """Four products of `h` are more than one kernel's terms, and `w` is tied."""
    lines = ["h = act(x, w, x)", *(f"y{at} = act(h, w, {'hxhx'[at]})" for at in range(4)), "t = turned(h, h)"]
    files = {
        "act": PLAIN | {"inputs": {"c": tensor("bf16", "m", "n")}, "epilogue": "out = tanh(acc) + c"},
        "turned": PLAIN | {"layout": "tn"},
        "fan": {"arguments": ["x", "w"], "chain": "\n".join(lines), "results": ["y0", "y1", "y2", "y3", "t"]},
    }
    for mode in ("save", "recompute"):
        compound = written(files | {"fan": files["fan"] | {"backward": mode}}, "fan")
        assert_right_gradients(on_oracles(compound), compound, draw(compound))
    assert saved_by(on_oracles(compound), draw(compound)) == []


def test_a_gradient_that_cannot_be_given_names_its_argument():
    inputs = {"position": tensor("i64", "m"), "cos": tensor("f32", "any")}
    compound = differentiable("out = acc * cos[position]", inputs=inputs)
    arguments = draw(compound)
    assert_right_gradients(on_oracles(compound), compound, arguments)
    arguments["cos"].requires_grad_()
    with pytest.raises(RuntimeError, match=r"no gradient for `cos`: .* by more than `col\(\)`"):
        on_oracles(compound)(**arguments)


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [
        ({"a": "e4m3"}, "quantised"),
        ({"problem": "ragged_k"}, "ragged_k"),
        ({"outputs": {"out": "e8m0"}}, "e8m0"),
        ({"inputs": {"slot": tensor("i64", "m")}, "outputs": {"out": {"dtype": "f32", "scatter": "slot"}}}, "out="),
        ({"backward": "true"}, "save"),
    ],
)
def test_what_cannot_be_derived_is_refused(keys, phrase):
    with pytest.raises(RecipeError, match=phrase):
        differentiable("out = acc", **keys)


def test_printed_epilogues_mean_what_the_kernels_compute():
    """It can be pasted into a recipe, unless it counts the columns of a shape that none of its values has."""
    derived = {recipe.name: recipe for compound in catalogue_chains() for recipe in compound.derived}
    for recipe in (recipe for recipe in derived.values() if "col([" not in recipe.epilogue):
        at = recipe.position("")
        outputs = {each.name: (each.dtype, at) for each in recipe.outputs}
        source = EpilogueSource(recipe.epilogue, lambda _, at=at: at)
        program = parse_epilogue(source, "float", recipe.inputs, recipe.groups, outputs, recipe.b.parts)
        assert fingerprint(replace(recipe, program=program)) == fingerprint(recipe), recipe.name


def test_explain_says_what_is_saved():
    sections = explain(catalogue_chain("gelu_mlp"))
    assert [line.partition(":")[0] for line in sections["saved, besides arguments"]] == ["hidden", "pre"]
    assert "    d_bias = sum(d_acc, m_all)" in sections["backward"]


def test_every_process_derives_the_same():
    script = "from tests.support.gradients import *; print([random_chain(seed).graph for seed in (0, 1, 2)])"
    runs = [
        subprocess.Popen(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}, stdout=subprocess.PIPE
        )
        for seed in "12"
    ]
    first, second = (run.communicate()[0] for run in runs)
    assert b"__backward" in first and first == second
