"""Makes a `Chain` from a YAML tree. Its lines are parsed as Python, and never run."""

import ast
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ..epilogue.source import EpilogueSource
from ..errors import Position, RecipeError, quote, suggest
from ..runtime.graph import literal
from ..runtime.shapes import Argument
from ..runtime.signature import I64_RANGE
from .chain import NONE, Chain, Step
from .chain_sizes import with_sizes
from .from_yaml import located, name_of, read_sizes
from .model import Recipe
from .rules import obstacle_to_gradients
from .schema import ChainKeys, validate
from .signature import signature_of
from .spellings import BrokenRule
from .tree import Entries, Text, Tree, find, key_positions

FindRecipe = Callable[[str, Position], Recipe]

_FORM = "Write one call on each line, as in: hidden = swiglu(x, weight)"


def is_chain(root: Entries) -> bool:
    """One that lacks its `chain` is told so, and not that a recipe has no `results`."""
    return "chain" in root.entries or ({"arguments", "results"} <= root.entries.keys() and "a" not in root.entries)


def chain_from_tree(tree: Tree, text: str, find_recipe: FindRecipe) -> tuple[Chain, int]:
    """The chain, and how many tokens its lines have."""
    keys = validate(tree, ChainKeys)
    written = find(tree, ("chain",))[1]
    assert isinstance(written, Text)
    with located(tree):
        _check_distinct("arguments", keys.arguments)
        _check_distinct("results", keys.results)
        source = EpilogueSource(keys.chain, written.locate, "chain", _FORM)
        reader = _Reader(source, keys.arguments, find_recipe)
        if not (steps := tuple(map(reader.step, source.statements))):
            raise BrokenRule(("chain",), "the chain has no step", _FORM)
        chain = Chain(
            name=name_of(keys.name, tree),
            doc=keys.doc.strip(),
            arguments=tuple(reader.argument(name, at) for at, name in enumerate(keys.arguments)),
            steps=steps,
            results=tuple(reader.result(name, at, keys.results) for at, name in enumerate(keys.results)),
            backward=keys.backward or "",
            positions={**key_positions(tree), "": Position(tree.position.file)},
            text=text,
        )
        _check_steps(chain)
        return with_sizes(chain, read_sizes(keys.shapes, chain.first_product.recipe.problem, tree)), source.tokens


def _check_distinct(key: str, names: Sequence[str]) -> None:
    if not names:
        raise BrokenRule((key,), f"the chain has no {key}", "List at least one.")
    for at, name in enumerate(names):
        if name in names[:at]:
            raise BrokenRule((key, at), f"{quote(name)} is listed twice", "Remove one of them.")


def _check_steps(chain: Chain) -> None:
    for step in chain.steps:
        name = step.recipe.name
        if name == chain.name:
            raise RecipeError(step.position, f"the chain has the name of its recipe {name}", "Give it another `name`.")
        if step.recipe.row_lists:
            problem = f"{name} needs `out=`, since an input scatters its rows"
            raise RecipeError(step.position, problem, "Call it outside the chain.")
        if chain.backward and (obstacle := obstacle_to_gradients(step.recipe)):
            problem = f"gradients cannot be derived for {name}, which has {obstacle}"
            raise RecipeError(step.position, problem, "Remove `backward`, or call another recipe.")


class _Reader:
    def __init__(self, source: EpilogueSource, arguments: Sequence[str], find_recipe: FindRecipe) -> None:
        self._source, self._find_recipe, self._arguments = source, find_recipe, arguments
        self._values = {name: name for name in arguments}
        self._specs: dict[str, tuple[Argument, str]] = {}  # of each value, and who declares it so
        self._count = 0

    def step(self, statement: ast.stmt) -> Step:
        match statement:
            case ast.Assign(targets=[target], value=ast.Call(func=ast.Name(id=name)) as call):
                pass
            case _:
                raise self._refuse(statement, "this is not one call of a recipe, with its results assigned", _FORM)
        position = self._source.position(call)
        recipe = self._find_recipe(name, position)
        arguments = self._bind(recipe, call)
        step = Step(recipe, arguments, self._assign(target, recipe), position, ast.unparse(statement))
        if not step.multiplies or arguments[recipe.tensors("b")[0]] == NONE:
            _check_no_product(step)
        return step

    def argument(self, name: str, at: int) -> Argument:
        if name not in self._specs:
            raise BrokenRule(("arguments", at), f"no step takes {quote(name)}", "Pass it to one, or remove it.")
        return replace(self._specs[name][0], name=name, keyword=False)

    def result(self, name: str, at: int, results: Collection[str]) -> str:
        """Beside a step's result, a tensor argument may be one: a backward kernel then adds its further gradient."""
        made = [each for each, value in self._values.items() if each != value]
        passes_through = name in self._specs and not self._specs[name][0].is_number and set(results) & set(made)
        if name not in made and not passes_through:
            raise BrokenRule(("results", at), f"no step gives {quote(name)}", suggest(name, made))
        return self._values[name]

    def _bind(self, recipe: Recipe, call: ast.Call) -> dict[str, str]:
        signature = signature_of(recipe)
        for each in call.keywords:
            if each.arg in (None, "out") or [other.arg for other in call.keywords].count(each.arg) > 1:
                raise self._refuse(each, "a step takes each argument once, and no `out=` or `**`", _FORM)
        try:
            given, _ = signature.bind(call.args, {str(each.arg): each.value for each in call.keywords})
        except TypeError as error:
            raise self._refuse(call, str(error), f"It is {recipe.name}{signature.for_inspect()}.") from None
        pairs = zip(signature.arguments, given, strict=True)
        return {spec.name: self._value(recipe, spec, each) if each else NONE for spec, each in pairs}

    def _value(self, recipe: Recipe, spec: Argument, expression: ast.expr) -> str:
        owner = f"`{spec.name}` of {recipe.name}"
        if isinstance(expression, ast.Name) and (expression.id != "inf" or "inf" in self._values):
            return self._named(expression, spec, owner)
        match expression:
            case ast.Constant(value=None):
                if not (spec.default or spec.name in ("a", "b")):
                    raise self._refuse(expression, f"{owner} cannot be None", "Pass a value, or give it a `default`.")
                return NONE
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                number = self._number(operand) * (-1 if isinstance(sign, ast.USub) else 1)
            case _:
                number = self._number(expression)
        if not spec.is_number or (spec.integer and not (isinstance(number, int) and number in I64_RANGE)):
            raise self._refuse(expression, f"{owner} cannot be {quote(str(number))}", f"It is {spec}.")
        return literal(number)

    def _number(self, expression: ast.expr) -> float:
        match expression:
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e300:
                return number
            case ast.Name(id="inf"):
                return math.inf
        hint = "Do arithmetic in an epilogue, and give each call a line of its own."
        raise self._refuse(expression, "an argument of a step is a name, a number or None", hint)

    def _named(self, name: ast.Name, spec: Argument, owner: str) -> str:
        if name.id not in self._values:
            hint = f"List it under `arguments`, or assign it first. {suggest(name.id, self._values)}"
            raise self._refuse(name, f"unknown name {quote(name.id)}", hint)
        value = self._values[name.id]
        known, first = self._specs.setdefault(value, (spec, owner))
        shared = tuple(dtype for dtype in known.dtypes if dtype in spec.dtypes)
        if not (shared or (known.is_number and spec.is_number)):
            problem = f"{quote(name.id)} is {_kind(known)}, as {first}, but {owner} is {_kind(spec)}"
            raise self._refuse(name, problem, "Declare the same dtype in both recipes.")
        default = known.default if spec.default else ""
        self._specs[value] = (
            replace(known, dtypes=shared, integer=known.integer or spec.integer, default=default),
            first,
        )
        return value

    def _assign(self, target: ast.expr, recipe: Recipe) -> tuple[str, ...]:
        outputs = signature_of(recipe).outputs
        targets = target.elts if isinstance(target, ast.Tuple | ast.List) else [target]
        if len(targets) != len(outputs):
            problem = f"the left side names {len(targets)}, but {recipe.name} gives {len(outputs)}"
            raise self._refuse(target, problem, f"Name each of them: {', '.join(each.name for each in outputs)}.")
        results = []
        for name, output in zip(targets, outputs, strict=True):
            if not isinstance(name, ast.Name):
                raise self._refuse(name, "only a name can be assigned", _FORM)
            self._count += 1
            results.append(value := f"{name.id}#{self._count}")
            self._values[name.id] = value
            self._specs[value] = replace(output, dtypes=output.dtypes[:1]), f"`{output.name}` of {recipe.name}"
        return tuple(results)

    def _refuse(self, node: ast.expr | ast.stmt | ast.keyword, problem: str, hint: str) -> RecipeError:
        return RecipeError(self._source.position(node), problem, hint)


def _check_no_product(step: Step) -> None:
    recipe = step.recipe
    plain = recipe.a.plain and recipe.b.plain and not (recipe.gather or recipe.b.parts or recipe.terms > 1)
    obstacles = {
        "only one of them is None": step.multiplies or step.arguments.get("b") != NONE,
        "its epilogue uses acc": recipe.reads_acc,
        "it is not a dense recipe of two 16-bit operands in layout nt": not (
            plain and (recipe.problem, recipe.layout) == ("dense", "nt")
        ),
        "it is given no [m, n] input to take its size from": not step.sizing_input,
    }
    for obstacle in (obstacle for obstacle, present in obstacles.items() if present):
        raise RecipeError(step.position, f"{recipe.name} cannot do without `a` and `b`: {obstacle}", "Pass both.")


def _kind(spec: Argument) -> str:
    return "a Python number" if spec.is_number else " or ".join(spec.dtypes)
