"""Each limit is met in a process of its own, under caps on memory and processor time."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from gemmforge.recipe.load import recipes_from_text
from tests.support.recipe_text import MINIMAL

CHILD = """
import json, resource, sys, time, yaml
from gemmforge.recipe.load import RecipeError, load_recipes
resource.setrlimit(resource.RLIMIT_AS, (2**28, 2**28))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
start = time.process_time()
yaml.compose('+1' * 2**19)
unit = time.process_time() - start  # of reading the largest file, on this machine as busy as it is
for path in sys.argv[1:]:
    start = time.process_time()
    try:
        message = f"accepted {len(load_recipes(path))}"
    except RecipeError as error:
        message = str(error)
    print(json.dumps([message, (time.process_time() - start) / unit]))
"""


def bomb(template):
    return "x0: &x0 {k: v}\n" + "".join(
        f"x{i}: &x{i} " + template % ", ".join([f"*x{i - 1}"] * 9) for i in range(1, 12)
    )


def matrix(names, values):
    lists = "".join(f"  v{i}: {list(range(values))}\n" for i in range(names))
    return f"name: x{''.join(f'_$v{i}' for i in range(names))}\nmatrix:\n{lists}"


CASES = {
    "size": ("#" * 2**20, "1 MiB"),
    "flow depth": ("doc: " + "[" * 500_000, "64 levels"),
    "block depth": ("doc:\n" + "- " * 500_000, "64 levels"),
    "cycle": ("doc: &x [*x]", "64 levels"),
    "merge cycle": ("doc: &x {<<: *x}", "64 levels"),
    "items": ("doc: [" + "1," * 500_000 + "]", "keys and values"),
    "documents": ("---\n" * 250_000, "keys and values"),
    "alias bomb": (bomb("[%s]\n"), "keys and values"),
    "merge bomb": (bomb("{<<: [%s]}\n"), "keys and values"),
    "text bomb": (f"doc: &x {'x' * 100_000}\nname: [{'*x, ' * 5000}]", "1 MiB"),
    "operations": ("epilogue: |\n" + "  out = exp(acc)\n" * 2001, "2000 operations"),
    "terms": ("epilogue: out = acc" + "+1" * 15_000, "2000 operations"),
    "tokens": ("epilogue: out = acc" + "+1" * 500_000, "2000 operations"),
    "signs": ("epilogue: out = " + "-" * 30_000 + "acc", "2000 operations"),
    "brackets": ("epilogue: out = " + "(" * 10_000, "nested parentheses"),
    "digits": ("epilogue: out = acc + " + "0" * 100_000 + "9" * 100_000, "digits"),
    "powers": ("epilogue: |\n  out = acc\n" + "  out = out ** 9223372036854775807\n" * 2000, "at most 256"),
    "constant power": ("epilogue: out = acc + 9 ** 9 ** 9", "at most 256"),
    "wide line": ("epilogue: é = acc" + "; é = é" * 9000 + " " * 500_000 + "; out = oops", "oops"),
    "combinations": (matrix(2, 65), "4225 combinations"),
    "many combinations": (matrix(30, 10), "limit is 4096"),
    "matrix of lists": (matrix(2, 64) + "shapes:\n" + "- {m: 1, n: 1, k: 1}\n" * 100, "keys and values"),
    "matrix of text": (matrix(2, 64) + "doc: " + "x" * 100_000, "8 MiB"),
    "matrix of copies": (f"matrix: {{t: [{'x' * 100_000}]}}\ndoc: {'$t ' * 100_000}", "1 MiB"),
    "matrix of epilogues": (matrix(2, 64) + "epilogue: out = acc" + "+1" * 500, "tokens of epilogue"),
    "many names": ("inputs:\n" + "".join(f"  x{i}: float\n" for i in range(5000)) + "epilogue: out = x_1", "unknown"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    paths = [folder / f"case{number}.yaml" for number in range(len(CASES))]
    for path, (text, _) in zip(paths, CASES.values(), strict=True):
        path.write_text(MINIMAL + text, encoding="utf-8")
    child = subprocess.run([sys.executable, "-c", CHILD, *paths], cwd=Path(__file__).parents[2], capture_output=True)
    assert child.returncode == 0, child.stderr.decode()
    return dict(zip(CASES, map(json.loads, child.stdout.splitlines()), strict=True))


@pytest.mark.parametrize("case", CASES)
def test_refused_quickly(case, outcomes):
    message, cost = outcomes[case]
    assert CASES[case][1] in message
    assert len(message) < 1000
    assert cost < 6  # none takes twice as long, and a blow-up takes far longer


def test_the_largest_matrix_loads():
    assert len(recipes_from_text(MINIMAL + matrix(2, 64))) == 4096
