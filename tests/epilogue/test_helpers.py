import pytest

from gemmforge.recipe.serial import fingerprint
from tests.support.recipe_text import assert_refused, load, with_epilogue

TWICE = "def twice(x):\n    return x + x\n"


@pytest.mark.parametrize(
    ("helped", "plain"),
    [
        (TWICE + "out = twice(twice(acc)) * bias", "x = acc + acc\nout = (x + x) * bias"),
        (
            'def f(x):\n    """Words."""\n    x += 1\n    y = x\n    return y\ny = acc\nout = f(y) * y',
            "out = (acc + 1) * acc",
        ),
        ("def f():\n    return y\ny = acc\nz = f()\ny = bias\nout = z + f()", "out = acc + bias"),
        ("y = bias\ndef f():\n    return y\ndef g(y):\n    return y + f()\nout = g(acc)", "out = acc + bias"),
        ("def f(x, g): return split(x, g)\nx, y = f(acc, pair)\nout = x * y", "x, y = split(acc, pair)\nout = x * y"),
        ("def f(x): return x + 1, x\nx, y = f(acc)\nout = x * y", "out = (acc + 1) * acc"),
        ("def f(t, bias): return t[rows, bias]\nout = f(table, col(acc))", "out = table[rows, col(acc)]"),
        ("def f(x, block): return sum(x, block)\nout = f(acc, small)", "out = sum(acc, small)"),
        ("def relu(x): return x * 2\nout = relu(acc)", "out = acc * 2"),
        ("def split(x): return x * 2\nout = split(acc)", "out = acc * 2"),
        ("uniform = acc\nout = uniform", "out = acc"),
    ],
)
def test_a_helper_means_its_inlined_form(helped, plain):
    assert fingerprint(load(with_epilogue(helped))) == fingerprint(load(with_epilogue(plain)))


@pytest.mark.parametrize(
    ("epilogue", "phrase"),
    [
        ("def f(x): return ‸f(x)\nout = f(acc)", "f calls itself"),
        ("def f(x): return g(x)\ndef g(x): return ‸f(x)\nout = f(acc)", "f calls itself"),
        (TWICE + "out = ‸twice(acc, 1)", "Write twice(x)."),
        (TWICE + "out = ‸twcie(acc)", 'Did you mean "twice"?'),
        (TWICE + "out = ‸twice + 1", "is a helper"),
        ("def f(x): return x, x\nout = ‸f(acc) + 1", "several values"),
        ("def f(x):\n    y = x\n    return y\nz = f(acc)\nout = ‸y", 'unknown name "y"'),
        ("def f(x): return x ‸+ half\nout = f(acc)", "in f, as called at line"),
        ("‸def f(x, y=1): return x\nout = acc", "a default"),
        ("‸def f(x, x): return x\nout = acc", "two parameters"),
        ("def f(x): ‸y = x\nout = acc", "does not end by returning"),
        ("def f(x):\n    ‸return x\n    return x\nout = acc", "returns before its end"),
        ("def f(x):\n    ‸if x: x = 1\n    return x\nout = f(acc)", "where(condition"),
        ("def f(x): return ‸()\nout = f(acc)", "not allowed"),
    ],
)
def test_refusals(epilogue, phrase):
    assert_refused(with_epilogue(epilogue), phrase)


@pytest.mark.parametrize(
    ("calls", "problem"), [("f{0}(f{0}(x))", "at most 2000 operations"), ("f{0}(x)", "32 helpers deep")]
)
def test_inlining_is_bounded(calls, problem):
    lines = [
        "def f0(x): return x + 1",
        *(f"def f{at + 1}(x): return {calls.format(at)}" for at in range(30 + 9 * ("32" in problem))),
    ]
    with pytest.raises(ValueError, match=problem):
        load(with_epilogue("\n".join([*lines, f"out = f{len(lines) - 1}(acc)"])))
