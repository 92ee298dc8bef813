"""Any text gives a recipe that keeps the IR's promises, or a RecipeError that points into the file."""

import json
import os
import re

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gemmforge.epilogue import ir
from gemmforge.epilogue.forms import FUNCTIONS
from gemmforge.epilogue.ops import POINTWISE, REDUCTIONS
from gemmforge.epilogue.rules import broken_rule
from gemmforge.errors import RecipeError
from gemmforge.paths import RECIPES
from gemmforge.recipe.load import find_recipe_files, load_recipes, recipes_from_text
from gemmforge.recipe.serial import from_json, to_json
from tests.support.recipe_text import with_epilogue

fuzz = settings(
    max_examples=int(os.environ.get("GEMMFORGE_FUZZ_EXAMPLES", 150)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
ARGUMENT_KINDS = {"float": {"float"}, "integer": {"int"}, "logic": {"bool"}}


def check_node(node, n):
    """Counts are checked at a real N, apart from the algebra of extents that made them."""
    counts = [arg.shape.cols.count(n) for arg in node.args if arg.shape.cols]
    count = node.shape.cols and node.shape.cols.count(n)
    match node:
        case ir.Split():
            assert counts == [count * node.group.size]
        case ir.Join():
            assert {member * node.group.size for member in counts} == {count}
            assert {arg.kind for arg in node.args} == {node.kind}
        case ir.Reduce() if node.group.axis == "n":
            assert count == -(-counts[0] // node.group.size)
        case ir.Broadcast() if node.axis == "n":
            assert counts == [-(-count // node.times)]
        case ir.Total() if node.axis == "n":
            assert counts and count is None
        case _:
            assert set(counts) <= {count}
    if isinstance(node, ir.Pointwise):
        op = POINTWISE[node.op]
        kinds = {arg.kind for arg in node.args[op.rule == "select" :]}
        assert len(node.args) == op.arity and len(kinds) == 1
        assert kinds == ARGUMENT_KINDS.get(op.rule, kinds)
        assert op.rule in ("compare", "convert", "random") or kinds == {node.kind}


def check(text):
    try:
        recipes = recipes_from_text(text, "kernel.yaml")
    except RecipeError as error:
        lines = re.split(r"\r\n?|\n", text)
        assert 1 <= error.position.column <= len(lines[error.position.line - 1]) + 1
        assert error.hint and all(line.isprintable() for line in str(error).split("\n"))
        assert str(error).count("\n") == 1
        return
    for recipe in recipes:
        data = json.loads(json.dumps(to_json(recipe), allow_nan=False))
        assert to_json(from_json(data)) == data
        for n in (1, 6, 255, 1000, recipe.shapes[0].n):
            if not any(broken_rule(recipe.program.multiples, n, part) for part in ("", *recipe.b.parts)):
                for node in ir.in_order(recipe.program.results.values()):
                    check_node(node, n)


SEEDS = [path.read_text() for path in find_recipe_files([RECIPES]) if load_recipes(path)]
CHARACTERS = "{}[]():,-#&*!|>'\"\\%@$?=./ \t\n\r\x0c\x85\xa0\u2028\ufeffé0"
PHRASES = "&x |*x |<<: |!!map |!<|---\n|\n  |\n- |\\x|\\n|$t|null|n/|e|any|1e400|-1|acc|pair|block|[]|{}"
PIECES = st.sampled_from([*CHARACTERS, *PHRASES.split("|")])


@fuzz
@given(st.sampled_from(SEEDS), st.data())
def test_edited_recipes(seed, data):
    parts = re.findall(r"\w+|.", re.sub(r"#.*", "", seed), re.DOTALL)
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(parts)))
        parts[at : at + data.draw(st.integers(0, 3))] = data.draw(st.lists(PIECES | st.characters(), max_size=2))
    check("".join(parts))


KEYS = "a b acc name doc layout problem inputs groups epilogue outputs targets shapes matrix gather dtype scale block"
OTHER_WORDS = "shape size axis out m n k e 2 128 bf16 u4 float sm_90 $a [key]"
WORDS = st.sampled_from([*KEYS.split(), *OTHER_WORDS.split(), ""])
VALUES = st.recursive(WORDS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3))


@fuzz
@given(st.dictionaries(st.sampled_from(KEYS.split()[:15]), VALUES, min_size=1, max_size=2))
def test_any_structure(changes):
    check(json.dumps({"a": "bf16", "b": "bf16", "outputs": {"out": "f32"}} | changes))


def formatted(template, *parts):
    return st.builds(template.format, *(st.sampled_from(part) if isinstance(part, list) else part for part in parts))


GROUPS = ["pair", "quad", "halves", "small", "block", "band"]
LEAVES = "acc x y x y alpha bias rows mask half wide scales 0 1 -2 3 0.5 -0.0 1e38 inf True 9223372036854775807"
EXPRESSIONS = st.recursive(
    st.sampled_from(LEAVES.split()),
    lambda inner: st.one_of(
        formatted("({} {} {})", inner, ["+", "-", "*", "/", "**", "//", "%", "<", "==", "&", "|"], inner),
        formatted("{}({})", [name for name in FUNCTIONS if FUNCTIONS[name] == ("x",)] + ["-", "~"], inner),
        formatted("{}({}, {})", list(REDUCTIONS), inner, GROUPS),
        formatted("join({}, {}, {})", inner, inner, ["pair", "halves"]),
        formatted("where({} > 0, {}, {})", inner, inner, inner),
        formatted("cast({}, {})", inner, ["e4m3", "i8", "i64", "bool"]),
        formatted("table[col({}), rows]", inner),
    ),
    max_leaves=4,
)
STATEMENTS = formatted("{} = {}", ["x", "y"], EXPRESSIONS) | formatted(
    "x, y = split({}, {})", EXPRESSIONS, ["pair", "halves"]
)


@fuzz
@given(st.lists(STATEMENTS, min_size=1, max_size=3))
def test_any_epilogue(statements):
    check(with_epilogue("\n".join(["x = y = acc", *statements]), "{x: f32, y: i32}"))


@fuzz
@given(st.lists(PIECES | st.sampled_from([*FUNCTIONS, "out = ", "if", "for", "lambda", "f'{", "\\\n"]), max_size=8))
def test_any_epilogue_text(pieces):
    check(with_epilogue("out = acc").replace("|\n  out = acc", json.dumps("".join(pieces))))
