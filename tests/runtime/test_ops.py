import copy
import subprocess
import sys

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import gemmforge
from gemmforge.paths import RECIPES
from gemmforge.recipe.load import recipes_from_text
from gemmforge.runtime.ops import register
from tests.support.fake_kernel import affine, arguments, expected
from tests.support.fake_toolchain import ROOT
from tests.support.inline import inline, tensor
from tests.support.oracle_device import oracle_function

GATED = """
name: gated
a: bf16
b: bf16
inputs: {bias: {shape: [n], dtype: f32}}
groups: {pair: {axis: n, size: 2}, block: {axis: n, size: 4}}
epilogue: |
  x, y = split(acc + bias, pair)
  out = x * y
  peak = amax(out, block)
outputs: {out: {dtype: f32, layout: col}, peak: f32}
"""


def registered(function):
    return getattr(torch.ops, register([function], "test_ops"))


@pytest.fixture
def function(fake):
    return affine(fake)


def test_operators_give_what_the_function_does(function):
    ops, given, out = registered(function), arguments(), torch.empty(6, 8)
    assert torch.equal(ops.affine(**given), expected(**given))
    with torch.inference_mode():
        assert torch.equal(ops.affine(*given.values()), expected(**given))
    ops.affine_out(**given, out=out)
    assert torch.equal(out, expected(**given))


def test_opcheck(function):
    ops, given = registered(function), tuple(arguments().values())
    gated = registered(oracle_function(recipes_from_text(GATED)[0])).gated
    for operator, values in [(ops.affine, given), (ops.affine_out, (*given, torch.zeros(6, 8))), (gated, given[:3])]:
        assert set(torch.library.opcheck(operator, values).values()) == {"SUCCESS"}


def test_compiles_once_for_every_size():
    function, graphs = oracle_function(recipes_from_text(GATED)[0]), []
    register([function], "test_ops")

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compiled = torch.compile(
        lambda a, b, bias: function(a, b, bias=bias), fullgraph=True, dynamic=True, backend=backend
    )
    for m, n, k in [(6, 20, 16), (15, 44, 40)]:
        given = arguments(m, n, k)
        values = (given["a"].view(3, -1, k), given["b"], given["bias"])
        for found, wanted in zip(compiled(*values), function(*values), strict=True):
            assert torch.equal(found, wanted) and found.stride() == wanted.stride()
    assert len(graphs) == 1


def test_the_compile_cache_tells_builds_apart_by_signature():
    def tag_at_compile(text):
        function, seen = oracle_function(recipes_from_text(text)[0]), []
        register([function], "test_ops")

        def backend(graph, inputs):
            seen.append(torch.compiler.config.cache_key_tag)
            return graph

        torch.compiler.reset()
        with torch.compiler.config.patch(cache_key_tag="mine"):
            torch.compile(lambda *given: function(*given), backend=backend)(*list(arguments().values())[:3])
        return seen[0]

    first = tag_at_compile(GATED)
    assert first.startswith("mine")
    assert tag_at_compile(GATED + "doc: Reworded.") == first != tag_at_compile(GATED.replace("peak: f32", "peak: f16"))


def test_accumulates_in_place_under_compile(function):
    registered(function)
    given = arguments()
    wanted = expected(**given)
    step = torch.compile(lambda kw: function(**kw, out=kw["c"]) + 1, fullgraph=True, dynamic=True, backend="aot_eager")
    assert torch.equal(step(given), wanted + 1)
    assert torch.equal(given["c"], wanted)


@pytest.mark.parametrize("strict", [False, True])
def test_export(function, strict):
    operator = registered(function).affine.default

    class Layer(torch.nn.Module):
        def forward(self, a, b, bias, c):
            return function(a, b, bias, c, 2.0)

    rows = {0: torch.export.Dim("rows")}
    example, other = (tuple(arguments(m).values())[:4] for m in (6, 11))
    program = torch.export.export(Layer(), example, dynamic_shapes=(rows, None, None, rows), strict=strict)
    assert operator in [node.target for node in program.graph.nodes]
    assert torch.equal(program.module()(*other), expected(*other, 2.0))


def test_tracers_and_fake_tensors_never_reach_the_driver_unseen(function, fake):
    operator, given = registered(function).affine.default, arguments()
    mode = FakeTensorMode()
    fakes = [mode.from_tensor(x) for x in list(given.values())[:4]]
    assert function(*fakes, 1.0).shape == (6, 8)
    assert function(*(x.to("meta") for x in list(given.values())[:4]), 1.0).is_meta
    assert not fake.calls
    function(**given)
    graph = make_fx(lambda a: function(**given | {"a": a}))(given["a"]).graph
    assert operator in [node.target for node in graph.nodes]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_jit_trace_records_the_launch(function):
    registered(function)
    first, second = (tuple(arguments(seed=seed).values())[:4] for seed in (0, 1))
    function(*first, 2.0)
    traced = torch.jit.trace(lambda *tensors: function(*tensors, 2.0), first)
    assert torch.equal(traced(*second), expected(*second, 2.0))


@pytest.mark.parametrize("route", ["direct", "operator", "compiled"])
def test_backward_fails_clearly(function, route):
    operator = registered(function).affine
    compiled = torch.compile(lambda **kw: function(**kw), fullgraph=True, backend="aot_eager")
    call = {"direct": function, "operator": operator, "compiled": compiled}[route]
    given = arguments()
    given["b"].requires_grad_()
    with torch.no_grad():
        assert not call(**given).requires_grad
    result = call(**given)
    assert torch.equal(result, expected(**given))
    with pytest.raises(RuntimeError, match="affine has no backward"):
        result.sum().backward()


def test_out_refuses_gradients_and_bumps_versions(function):
    ops, given, weight = registered(function), arguments(), torch.ones(6, 8, requires_grad=True)
    for call in (function, function, ops.affine_out):
        saved = torch.ones(6, 8)
        loss = (weight * saved).sum()
        call(**given, out=saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
        with pytest.raises(RuntimeError, match="`out=` does not support automatic differentiation"):
            call(**given | {"c": weight}, out=saved)


def test_forward_mode_is_refused(function):
    given = arguments()
    function(**given)
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward-mode"):
        function(**given | {"c": forward_ad.make_dual(given["c"], given["c"].clone())})


def test_names_that_a_schema_cannot_hold():
    text = "name: größe\na: bf16\nb: bf16\ninputs: {self: float, é: float}\n"
    text += "epilogue: out = acc * self + é\noutputs: {out: f32}"
    function, given = oracle_function(recipes_from_text(text)[0]), arguments()
    result = registered(function).gru00f6u00dfe(given["a"], given["b"], 2.0, 1.0)
    assert torch.equal(result, function(given["a"], given["b"], self=2.0, é=1.0))


@pytest.mark.parametrize("dims", [(0, None, None), (None, 1, None), (1, 0, 0)])
@pytest.mark.parametrize("count", [3, 0])
def test_vmap_gives_what_the_loop_does(dims, count):
    function = oracle_function(recipes_from_text(GATED)[0])
    registered(function)
    calls = [list(arguments(n=32, seed=seed).values())[:3] for seed in range(3)]
    calls = [
        [x if dim is not None else first for x, first, dim in zip(call, calls[0], dims, strict=True)] for call in calls
    ]
    wanted = [torch.stack(column)[:count] for column in zip(*(function(*call) for call in calls), strict=True)]
    columns = zip(zip(*calls, strict=True), dims, strict=True)
    batched = [column[0] if dim is None else torch.stack(column, dim).narrow(dim, 0, count) for column, dim in columns]
    assert all(map(torch.equal, torch.vmap(function, dims)(*batched), wanted))


@pytest.mark.parametrize("transform", [torch.func.functionalize, lambda f: lambda x: torch.vmap(f)(x[None])[0]])
@pytest.mark.parametrize("with_out", [False, True])
def test_a_transform_after_a_plain_call_of_the_same_shapes(function, transform, with_out):
    registered(function)
    given = arguments()
    given["b"].requires_grad_(not with_out)

    def step(c):
        c = c + 1
        return function(**given | {"c": c}, out=c if with_out else None)

    wanted = step(given["c"])
    assert torch.equal(transform(step)(given["c"]), wanted)


@pytest.mark.parametrize(
    ("problem", "a", "b", "flops"),
    [
        ("dense", (2, 3, 16), (8, 16), 2 * 6 * 8 * 16),
        ("batched", (3, 6, 16), (3, 8, 16), 2 * 3 * 6 * 8 * 16),
        ("ragged_m", (6, 16), (3, 8, 16), 2 * 6 * 8 * 16),
    ],
)
def test_flops_are_counted(problem, a, b, flops):
    function = oracle_function(inline(problem=problem))
    registered(function)
    given = {"a": torch.ones(a).bfloat16(), "b": torch.ones(b).bfloat16()}
    given |= {"offsets": torch.tensor([2, 4, 6], dtype=torch.int32)} if problem == "ragged_m" else {}
    with FlopCounterMode(display=False) as counter:
        function(**given, out=function(**given))
    assert counter.get_total_flops() == 2 * flops


def test_flops_are_counted_though_the_counter_is_imported_last():
    program = """
import sys, torch
from gemmforge.runtime.ops import register
from tests.support.inline import inline, tensor
from tests.support.oracle_device import oracle_function
function, ones = oracle_function(inline()), torch.ones(8, 16).bfloat16()
register([function], "late")
assert "torch.utils.flop_counter" not in sys.modules
from torch.utils.flop_counter import FlopCounterMode
with torch.inference_mode(), FlopCounterMode(display=False) as counter:
    function(ones, ones)
assert counter.get_total_flops() == 2048
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


def test_a_model_on_a_simulated_kernel_is_copied_and_compiled():
    model = torch.nn.Module()
    model.kernel = gemmforge.simulate(RECIPES / "linear.yaml")
    model.pack = model.kernel.pack_b
    twin, ones = copy.deepcopy(model), torch.ones(8, 16).bfloat16()
    step = torch.compile(lambda x, b: twin.kernel(x, b, x[0, :8]) + 1, fullgraph=True, backend="aot_eager")
    assert (step(ones, twin.pack(ones)) == 18).all()


def test_an_int_that_changes_compiles_once():
    function, graphs = oracle_function(inline("out = uniform(seed, acc)", inputs={"seed": "int"})), []
    registered(function)
    backend = lambda graph, inputs: graphs.append(graph) or torch._dynamo.lookup_backend("aot_eager")(graph, inputs)  # noqa: E731
    ones = torch.ones(8, 16).bfloat16()
    compiled = torch.compile(lambda x, seed: function(x, x, seed), fullgraph=True, dynamic=True, backend=backend)
    assert all(torch.equal(compiled(ones, seed), function(ones, ones, seed)) for seed in (5, 2**60 + 1))
    assert len(graphs) == 1


def cache_write():
    recipe = inline(
        "q = acc * alpha + bias; k = acc",
        name="write",
        inputs={
            "slot": tensor("i64", "m"),
            "alpha": {"dtype": "float", "default": 2},
            "bias": tensor("f32", "n") | {"default": 1},
        },
        outputs={"q": "f32", "k": {"dtype": "f32", "scatter": "slot"}},
    )
    return oracle_function(recipe)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_none_for_inputs_and_outputs_compiles_once_for_every_size(backend):
    function = cache_write()
    registered(function)
    torch.compiler.reset()

    @torch.compile(fullgraph=True, dynamic=True, backend=backend)
    def step(a, b, slot, cache):
        return function(a, b, slot, out=(None, cache))[0]

    for rows, stance in ((6, "default"), (9, "fail_on_recompile")):
        a, b, *_ = arguments(m=rows).values()
        cache, acc = torch.zeros(rows + 5, 8), a.float() @ b.float().T
        with torch.compiler.set_stance(stance):
            assert torch.equal(step(a, b, torch.arange(rows) + 5, cache), 2 * acc + 1)
        assert torch.equal(cache[5:], acc) and not cache[:5].any()


def test_only_the_writing_operator_takes_a_scattered_output():
    ops, (a, b, *_) = registered(cache_write()), arguments().values()
    values = (a, b, torch.arange(6), None, None)
    checks = torch.library.opcheck(ops.write_out, (*values, torch.zeros(6, 8), torch.zeros(7, 8)))
    assert set(checks.values()) == {"SUCCESS"}
    for trace in (lambda call: call, lambda call: make_fx(call, tracing_mode="fake")):
        with pytest.raises(TypeError, match="must be given"):
            trace(ops.write)(*values)
