from fractions import Fraction

import pytest

from gemmforge.epilogue import ir
from gemmforge.epilogue.rules import broken_rule, width_step
from gemmforge.epilogue.shapes import describe
from tests.support.recipe_text import load, with_epilogue


def program(epilogue, outputs="{out: f32}"):
    return load(with_epilogue(epilogue, outputs)).program


def show(node):
    args = [show(arg) for arg in node.args]
    match node:
        case ir.Acc():
            return "acc"
        case ir.Constant():
            return repr(node.value)
        case ir.Read():
            return node.input.name + (f"[{', '.join(args)}]" if args else "")
        case ir.Coordinate():
            return f"{node.axis}{describe(node.shape)}"
        case ir.Cast():
            name = node.dtype.name
        case ir.Reduce():
            name = f"{node.op}_{node.group.axis}{node.group.size}"
        case ir.Broadcast():
            name = f"broadcast_{node.axis}{node.times}"
        case ir.Split():
            name = f"member{node.member}"
        case ir.Join():
            name = "join"
        case _:
            name = node.op
    return f"{name}({', '.join(args)})"


@pytest.mark.parametrize(
    ("expression", "graph"),
    [
        ("acc + 1", "add(acc, 1.0)"),
        ("+acc * rows", "mul(acc, to_float(rows))"),
        ("acc * mask", "mul(acc, to_float(mask))"),
        ("mask + rows", "to_float(add(to_int(mask), rows))"),
        ("col(acc) / rows", "div(to_float(n[m, n]), to_float(rows))"),
        ("round(row(acc) // 064)", "to_float(floordiv(m[m, n], 64))"),
        ("where(mask, 1, 2.5)", "where(mask, 1.0, 2.5)"),
        ("0 < acc <= alpha", "to_float(both(lt(0.0, acc), le(acc, alpha)))"),
        ("clamp(acc, -inf, 6)", "minimum(maximum(acc, -inf), 6.0)"),
        ("clamp_max(clamp_min(acc, 0), 1e-06)", "minimum(maximum(acc, 0.0), 1e-06)"),
        ("acc / 8", "mul(acc, 0.125)"),
        ("acc / 3", "div(acc, 3.0)"),
        ("acc / 2.0 ** 127", f"div(acc, {2.0**127})"),  # its reciprocal is subnormal
        ("acc ** 1", "acc"),
        ("acc ** 3", "mul(mul(acc, acc), acc)"),
        ("acc ** -2.0", "div(1.0, mul(acc, acc))"),
        ("acc ** 0", "where(eq(acc, acc), 1.0, 1.0)"),
        ("acc ** 0.5", "pow(acc, 0.5)"),
        ("col(acc) ** 2", "to_float(mul(n[m, n], n[m, n]))"),
        ("acc + (-7 // 2 + -7 % 2 + 1 // 0)", "add(acc, -3.0)"),
        ("acc + 3 * 0.25 * 2 ** -9", "add(acc, 0.00146484375)"),
        ("acc + 2 ** -149", f"add(acc, {2.0**-149})"),
        ("acc + 3 ** -1", "add(acc, div(1.0, 3.0))"),
        ("acc + (0.1 + 0.2)", "add(acc, add(0.1, 0.2))"),
        ("acc + (16777216.0 + 1)", "add(acc, add(16777216.0, 1.0))"),
        ("acc + (inf - inf) + 1 / 0", "add(add(acc, sub(inf, inf)), div(1.0, 0.0))"),
        ("acc * -0.0 + 0.0", "add(mul(acc, -0.0), 0.0)"),
        ("cast(acc, torch.bfloat16)", "bf16(acc)"),
        ("cast(acc, i8) % 2", "to_float(mod(i8(acc), 2))"),
        ("cast(acc, bool)", "to_float(ne(acc, 0.0))"),
        ("table[rows, col(acc)]", "table[rows, n[m, n]]"),
        ("sum(mask, pair)", "to_float(sum_n2(to_int(mask)))"),
        ("mean(mask, band)", "mean_m16(to_float(mask))"),
        ("acc / amax(acc, block)", "div(acc, broadcast_n128(amax_n128(acc)))"),
        ("sum(acc, small) * scales", "mul(sum_n32(acc), broadcast_n4(scales))"),
        ("sum(acc, band) - sum(acc, pair)", "sub(broadcast_m16(sum_m16(acc)), broadcast_n2(sum_n2(acc)))"),
        ("sum(acc, pair) + half", "add(sum_n2(acc), half)"),
        ("join(acc, 0, pair) + wide", "add(join(acc, 0.0), wide)"),
        ("join(acc, sum(acc, quad), pair)", "join(acc, broadcast_n4(sum_n4(acc)))"),
    ],
)
def test_graph(expression, graph):
    assert show(program(f"out = {expression}").results["out"]) == graph


@pytest.mark.parametrize(
    ("dtype", "graph"), [("i8", "acc"), ("bool", "ne(acc, 0.0)")], ids=["the store rounds", "nonzero is true"]
)
def test_a_float_stored_as_another_kind(dtype, graph):
    assert show(program("out = acc", f"{{out: {dtype}}}").results["out"]) == graph


def test_an_integer_product_stays_exact():
    recipe = load("a: i8\nb: i8\nepilogue: out = acc * 3 % 7\noutputs: {out: i32}")
    assert show(recipe.program.results["out"]) == "mod(mul(acc, 3), 7)"


def test_a_reduction_after_a_split_spans_twice_its_size():
    out = program("x, y = split(acc, halves)\nout = amax(x * y, block)").results["out"]
    assert out.shape.cols == ir.Extent(Fraction(1, 2), 128)
    assert [out.shape.cols.count(n) for n in (256, 258)] == [1, 2]


def test_equal_values_are_one_node_and_dead_ones_are_dropped():
    result = program("p, q = split(acc, pair)\nx = exp(acc)\nout = x + exp(acc)")
    left, right = result.results["out"].args
    assert left is right
    assert list(result.names.values()) == ["x", "out"]
    assert result.multiples == ()


def test_names_may_be_assigned_again():
    out = program("acc += 1\nx, y = acc, bias\nx, y = y, x\nout = z = x - y").results["out"]
    assert show(out) == "sub(bias, add(acc, 1.0))"


def test_no_name_is_reserved():
    out = program("sum = acc\nblock = inf = 2\nbf16 = µ = sum(sum, block) * inf\nout = cast(µ, bf16)").results["out"]
    assert show(out) == "bf16(mul(sum_n128(acc), 2.0))"


@pytest.mark.parametrize(
    "epilogue", ["out = acc" + " + 1" * 2000, "out = acc\n" + "out = exp(out)\n" * 2000], ids=["deep", "long"]
)
def test_the_longest_chain(epilogue):
    nodes = ir.in_order(program(epilogue).results.values())
    assert sum(isinstance(node, ir.Pointwise) for node in nodes) == 2000


@pytest.mark.parametrize(
    ("epilogue", "step", "legal"),
    [
        ("out = sum(acc, block) * scales", 1, range(1, 17)),
        ("x, out = split(wide, halves)", 1, range(1, 17)),
        ("x, y, z, out = split(wide, quad)", 2, range(2, 17, 2)),
        ("x, y = split(acc, pair)\nz, out = split(x, pair)", 4, [4, 8, 12, 16]),
        ("x, y = split(acc, pair)\nout = join(col(x), 0, pair)", 2, range(2, 17, 2)),
        ("out = sum(acc, pair) + half", 2, range(2, 17, 2)),
        ("x, out = split(sum(acc, quad), pair)", 8, [5, 6, 7, 8, 13, 14, 15, 16]),
        ("x = sum(acc, quad)\nout = join(x, x, pair)", 4, [4, 8, 12, 16]),
        ("out = sum(join(acc, acc, pair), quad)", 1, range(1, 17)),
        ("out = sum(join(acc, acc, halves) + wide, quad)", 4, [4, 8, 12, 16]),
        ("x, y = split(acc, halves)\nout = sum(join(y, x, halves), quad)", 8, [8, 16]),
    ],
)
def test_rules_on_n(epilogue, step, legal):
    multiples = program(epilogue).multiples
    assert width_step(multiples) == step
    assert [n for n in range(1, 17) if not broken_rule(multiples, n)] == list(legal)


@pytest.mark.parametrize(
    "epilogue",
    [
        "x, out = split(acc - amax(acc, band), halves)",
        "x, out = split(acc * sum(bias, small), halves)",
        "x, y = split(wide, halves)\nout = x * sum(acc, small)",
        "unused = sum(acc, small)\nx, out = split(acc, halves)",
    ],
)
def test_reductions_that_a_chunked_split_allows(epilogue):
    nodes = ir.in_order(program(epilogue).results.values())
    assert any(isinstance(node, ir.Split) for node in nodes)
