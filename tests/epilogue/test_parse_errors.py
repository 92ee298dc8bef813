import pytest

from tests.support.recipe_text import MINIMAL, assert_refused, with_epilogue


@pytest.mark.parametrize(
    ("epilogue", "phrase"),
    [
        ("out = acc + ‸bais", '"bias"'),
        ("é = 1\nout = é + é * ‸Acc", '"acc"'),
        ("out = acc * ‸block", "is a group"),
        ("out = acc * ‸relu", "relu(x)"),
        ("out = ‸__import__('os')", "unknown function"),
        ("out = ‸__import__('os').system('true')", "unknown function"),
        ("‸import os", "not an assignment"),
        ("out = ‸acc.T", "no attributes"),
        ("out = ‸torch.relu(acc)", "Write relu(x)"),
        ("out = ‸max(acc, 0)", "maximum(x, y)"),
        ("out = ‸to_float(acc)", "unknown function"),
        ("out = ‸acc if mask else 0", "where("),
        ("out = ‸mask and mask", "&"),
        ("out = ‸not mask", "~"),
        ("out = (acc) ‸^ 2", "**"),
        ("out = acc + ‸'1'", "not allowed"),
        ("out = acc + ‸1j", "not allowed"),
        ("out = ‸lambda: 1", "not allowed"),
        ("out = relu(‸*acc)", "not allowed"),
        ("‸relu(acc)", "Assign it"),
        ("‸acc[0] = 1", "only a name"),
        ("out = ‸relu(acc, 1)", "1 argument, not 2"),
        ("out = clamp(acc, ‸min=0)", "clamp(x, lo, hi)"),
        ("out = relu‸(acc", "never closed"),
        ("x = acc\n  ‸out = x", "same column"),
        ("out = acc ‸% 2", "takes integers"),
        ("out = acc > 0 ‸& mask", "brackets"),
        ("out = where(mask ‸& col(acc) > 5, acc, 0)", "brackets"),
        ("out = col(acc) > 0 ‸& col(acc) < 5", "brackets"),
        ("out = acc ‸<< 1", "takes integers"),
        ("out = ‸uniform(alpha, acc)", "one integer, not a float"),
        ("out = ‸uniform(rows, acc)", "one integer, not [m]"),
        ("out = ‸where(acc, 1, 0)", "x != 0"),
        ("out = acc * ‸1e39", "range of f32"),
        ("out = acc * ‸1e-50", "range of f32"),
        ("out = acc * 10 ‸** 30", "64 bits"),
        ("out = cast(acc, ‸bf61)", '"bf16"'),
        ("out = sum(acc, ‸128)", "Declare it under `groups`"),
        ("out = sum(acc, ‸blok)", '"block"'),
        ("out = acc + ‸sum(rows, block)", "varies along n"),
        ("out = acc + ‸row(bias)", "varies along m"),
        ("x, out = split(acc, ‸block)", "2 or 4 along n"),
        ("‸x, out = split(acc, quad)", "gives 4"),
        ("out = relu(‸split(acc, pair))", "line of its own"),
        ("out = ‸join(acc, acc, quad)", "5 arguments"),
        ("out = ‸join(rows, 1, pair)", "varies along n"),
        ("out = acc * ‸table", "table[i, j]"),
        ("out = acc * ‸table[1]", "one index for each"),
        ("out = acc * ‸table[acc, 1]", "cast(x, i32)"),
        ("out = acc * table[‸:, 1]", "split"),
        ("out = acc * ‸bias[0]", "not a table"),
        ("x, y = split(acc, pair)\nout = x ‸* acc", "[m, n/2] and [m, n]"),
        ("x, y = split(acc, pair)\nout = x ‸* scales", "the shape [m, n/2/block]"),
        ("out = join(acc, acc, pair) ‸+ bias", "before the join, or give it the shape [2*n]"),
        ("out = sum(acc, odd) ‸+ sum(acc, block)", "must divide"),
        ("x, out = split(acc / ‸amax(acc, small), halves)", "before acc is split in chunks"),
        ("x = acc\n" + "x = join(x, x, pair)\n" * 10 + "out = ‸join(x, x, pair)", "too wide"),
    ],
)
def test_refused(epilogue, phrase):
    assert_refused(with_epilogue(epilogue), phrase)


@pytest.mark.parametrize(
    ("epilogue", "phrase"), [("ouT = acc", '"ouT"'), ("# out = acc", "never assigns"), ("out = bias", "both axes")]
)
def test_a_bad_output(epilogue, phrase):
    assert_refused(with_epilogue(epilogue, "{‸out: f32}"), phrase)


def test_a_number_in_place_of_a_group_name():
    text = MINIMAL + "inputs: {s: {shape: [m, n/128], dtype: f32}}\ngroups: {block: {axis: n, size: 128}}\n"
    assert_refused(text + "epilogue: out = acc ‸* s", "n/block")


@pytest.mark.parametrize(
    "written",
    [
        "out = acc + ‸oops",
        "out = acc +\n    1 + ‸oops",
        "|\n\n     # oops\n     x = acc\n\n     out = x + ‸oops\n",
        "|- # oops\n  out = (acc +  # oops\n  \t‸oops)",
        "&name !!str |2\n    out = acc + ‸oops",
        ">\n  x = acc\n\n  out = x\n  + ‸oops\n",
        "'x = acc; out = cast(x, ''f16'') + ‸oops'",
        "' out = acc\n   + ‸oops'",
        '"x = acc\\nout\\t= \\x78\\u0020+ \\\n  cast(x, \\"f16\\") + ‸oops"',
        "out = acc * $t + ${t} + ‸oops\nmatrix: {t: [123456]}",
        "out = acc * ‸$t + 1\nmatrix: {t: [2 + oops]}",
    ],
)
def test_positions_in_every_style_of_scalar(written):
    assert_refused(f"{MINIMAL}epilogue: {written}", '"oops"')


def test_assignments_folded_into_one_line():
    assert_refused(MINIMAL + "epilogue: >\n  x = acc\n  ‸out = x\n", "epilogue: |")


def test_a_folded_comment_does_not_hide_an_assignment():
    assert_refused(MINIMAL + "epilogue: >\n  out = acc ‸# first\n  out = relu(out)\n", "epilogue: |")
