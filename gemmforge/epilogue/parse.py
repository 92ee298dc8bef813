"""Turns an epilogue's assignments into a `Program`."""

import ast
import functools
import math
import textwrap
from collections.abc import Mapping, Sequence

from ..dtypes import Dtype, Kind, find_dtype
from ..errors import Position, RecipeError, quote, suggest
from ..words import dtype_hint
from .forms import FUNCTIONS, OPERATORS, form_hint, function_hint, usage
from .helpers import Helper, read_helper
from .infer import BRACKET_COMPARISONS, Builder
from .ir import Acc, Group, Input, Node, Pointwise, Program, Read, in_order
from .ops import REDUCTIONS
from .powers import WholePowers
from .rules import check_chunked_splits, check_split_group, find_multiples
from .source import EpilogueSource

_DEEPEST_CALL = 32


def parse_epilogue(
    source: EpilogueSource,
    acc: Kind,
    inputs: Sequence[Input],
    groups: Sequence[Group],
    outputs: Mapping[str, tuple[Dtype, Position]],
    parts: Sequence[str] = (),
) -> Program:
    parser = _Parser(source, Builder(Position(""), groups), acc, inputs, {each.name: each for each in groups}, parts)
    for statement in source.statements:
        parser.run(statement)
    results = {name: parser.result(name, dtype, position) for name, (dtype, position) in outputs.items()}
    live = in_order(results.values())
    check_chunked_splits(live, parts)
    packed = [name for name, (dtype, _) in outputs.items() if dtype.bits == 4]
    names = {node: parser.names[node] for node in live if node in parser.names}
    return Program(results, names, find_multiples(results, packed, parts), frozenset(parser.clamps.intersection(live)))


def expand(text: str, build: Builder, values: Mapping[str, Node], groups: Mapping[str, Group]) -> Node:
    """The value of the last line, which is an expression. All its nodes get the builder's present position."""
    position = build.position
    source = EpilogueSource(textwrap.dedent(text), lambda _: position)
    return _Parser(source, build, "float", (), groups, ()).value_of_lines(values)


class _Parser:
    """Values, functions, groups and dtypes are told apart by their place in the syntax, so no name is reserved."""

    def __init__(
        self,
        source: EpilogueSource,
        build: Builder,
        acc: Kind,
        inputs: Sequence[Input],
        groups: Mapping[str, Group],
        parts: Sequence[str],
    ) -> None:
        self._parts = parts
        self.names: dict[Node, str] = {}
        self.clamps: set[Node] = set()
        self._source = source
        self._acc = acc
        self._inputs = {item.name: item for item in inputs}
        self._groups = dict(groups)
        self._values: dict[str, Node] = {}
        self._helpers: dict[str, Helper] = {}
        self._calling: list[Helper] = []
        self._outermost = self._values, self._inputs, self._groups
        self._build = build
        self._powers = WholePowers(self._build)

    def run(self, statement: ast.stmt) -> None:
        if isinstance(statement, ast.AugAssign) and isinstance(statement.target, ast.Name):
            op = self._operator(statement.op, statement)
            old, change = self._evaluate(statement.target), self._evaluate(statement.value)
            self._build.position = self._source.position(statement)
            self._assign(statement.target, [self._build.apply(op, old, change)])
        elif isinstance(statement, ast.Assign):
            values = self._evaluate_all(statement.value)
            for target in statement.targets:
                self._assign(target, values)
        elif isinstance(statement, ast.FunctionDef):
            self._helpers[statement.name] = read_helper(statement, self._source)
        else:
            raise self._refuse(statement, "this is not an assignment to a name", form_hint(statement))

    def value_of_lines(self, values: Mapping[str, Node]) -> Node:
        self._values.update(values)
        *assignments, last = self._source.statements
        assert isinstance(last, ast.Expr)
        for statement in assignments:
            self.run(statement)
        return self._evaluate(last.value)

    def result(self, name: str, dtype: Dtype, position: Position) -> Node:
        self._build.position = position
        if name not in self._values and name not in self._inputs and name != "acc":
            hint = f" {suggest(name, self._values)}" if self._values else ""
            raise RecipeError(
                position, f"the epilogue never assigns {quote(name)}", f"Assign it, or rename this output.{hint}"
            )
        value = self._look_up(name)
        if dtype.kind != "float" and self._powers.holds_one(value):
            value = self._cast(value, dtype)
        return self._build.output(name, value, dtype)

    def _cast(self, value: Node, dtype: Dtype) -> Node:
        cast = functools.partial(self._build.cast, dtype=dtype)
        return cast(value) if dtype.kind == "float" else self._powers.exactly(cast, value)

    def _compare(self, op: str, x: Node, y: Node) -> Node:
        return self._powers.exactly(functools.partial(self._build.apply, op), x, y)

    def _refuse(self, node: ast.expr | ast.stmt | ast.keyword, problem: str, hint: str) -> RecipeError:
        return RecipeError(self._source.position(node), problem, hint)

    def _assign(self, target: ast.expr, values: Sequence[Node]) -> None:
        targets = target.elts if isinstance(target, ast.Tuple | ast.List) else [target]
        if len(targets) != len(values):
            raise self._refuse(
                target,
                f"the left side names {len(targets)}, but the right side gives {len(values)}",
                "Write one name for each value. A split gives as many as its group's size, and parts as b has.",
            )
        for name, value in zip(targets, values, strict=True):
            if not isinstance(name, ast.Name):
                raise self._refuse(name, "only a name can be assigned", "To change some elements, use where(c, x, y).")
            self._values[name.id] = value
            if not isinstance(value, Acc) and not (isinstance(value, Read) and not value.args):  # named already
                self.names.setdefault(value, name.id)

    def _evaluate_all(self, expression: ast.expr) -> list[Node]:
        """The right side of an assignment, the only place where an expression may give several values."""
        if isinstance(expression, ast.Tuple) and expression.elts:
            return [self._evaluate(item) for item in expression.elts]
        if isinstance(expression, ast.Call) and (helper := self._helper(expression)):
            return self._inline(helper, expression, [*map(self._evaluate, self._passed_values(helper, expression))])
        if isinstance(expression, ast.Call) and self._function(expression) == "split":
            value = self._evaluate(self._arguments(expression)[0])
            self._build.position = self._source.position(expression)
            return self._build.split(value, self._group(expression))
        if isinstance(expression, ast.Call) and self._function(expression) == "parts":
            value = self._evaluate(self._arguments(expression)[0])
            self._build.position = self._source.position(expression)
            if not self._parts:
                raise self._build.refuse("b has no parts", "Declare them, as in b: {dtype: bf16, parts: [gate, up]}.")
            return [self._build.part(value, name) for name in self._parts]
        return [self._evaluate(expression)]

    def _evaluate(self, root: ast.expr) -> Node:
        """Iterative, since a sum of many terms would pass Python's recursion limit."""
        done: dict[ast.expr, Node] = {}
        pending: list[tuple[ast.expr, list[ast.expr] | None]] = [(root, None)]
        while pending:
            expression, operands = pending.pop()
            if operands is None:
                operands = self._operands(expression)
                pending.append((expression, operands))
                pending.extend((operand, None) for operand in reversed(operands))
            else:
                self._build.position = self._source.position(expression)
                done[expression] = self._combine(expression, [done.pop(operand) for operand in operands])
        return done[root]

    def _operands(self, expression: ast.expr) -> list[ast.expr]:
        """The subexpressions of an allowed form. Any other form is refused."""
        match expression:
            case ast.Name() | ast.Constant(value=int() | float()):
                return []
            case ast.BinOp():
                return [expression.left, expression.right]
            case ast.UnaryOp():
                return [expression.operand]
            case ast.Compare():
                return [expression.left, *expression.comparators]
            case ast.Call():
                helper = self._helper(expression)
                return self._passed_values(helper, expression) if helper else self._arguments(expression)
            case ast.Subscript():
                return self._indices(expression)
        form = expression.op if isinstance(expression, ast.BoolOp) else expression
        spelling = quote(self._source.spelling(expression))
        raise self._refuse(expression, f"{spelling} is not allowed in an epilogue", form_hint(form))

    def _combine(self, expression: ast.expr, args: list[Node]) -> Node:
        build = self._build
        match expression:
            case ast.Name():
                return self._look_up(expression.id)
            case ast.Constant(value=int() | float() as value):
                return build.constant(value)
            case ast.UnaryOp(op=ast.UAdd()):
                return build.convert(args[0], "int")
            case ast.BinOp() | ast.UnaryOp():
                return build.apply(self._operator(expression.op, expression), *args)
            case ast.Compare():
                self._check_brackets(expression, args)
                ops = [self._operator(op, expression) for op in expression.ops]
                return functools.reduce(functools.partial(build.apply, "both"), map(self._compare, ops, args, args[1:]))
            case ast.Subscript():
                return build.read(self._table(expression), args)
        assert isinstance(expression, ast.Call)
        return self._call(expression, args)

    def _call(self, call: ast.Call, args: list[Node]) -> Node:
        build = self._build
        if helper := self._helper(call):
            first, *others = self._inline(helper, call, args)
            if others:
                hint = f"Give it a line of its own: x0, x1 = {helper.name}(...)"
                raise self._refuse(call, f"{helper.name} gives several values", hint)
            return first
        match name := self._function(call):
            case "split" | "parts":
                problem = f"{'a split' if name == 'split' else name} gives several values"
                raise build.refuse(problem, f"Give it a line of its own: x0, x1 = {usage(name)}")
            case "join":
                return build.join(args, self._group(call))
            case "cast":
                return self._cast(args[0], self._dtype(call.args[1]))
            case "row" | "col":
                return build.coordinate(args[0], "m" if name == "row" else "n")
            case "argmax" | "argmin":
                return build.position_of(f"a{name[3:]}", args[0], self._group(call))
            case "uniform":
                return build.uniform(*args)
            case "clamp":
                return self._clamp("minimum", self._clamp("maximum", args[0], args[1]), args[2])
            case "clamp_min" | "clamp_max":
                return self._clamp("maximum" if name == "clamp_min" else "minimum", *args)
        return build.reduce(name, args[0], self._group(call)) if name in REDUCTIONS else build.apply(name, *args)

    def _clamp(self, op: str, value: Node, bound: Node) -> Node:
        self.clamps.add(clamped := self._build.apply(op, value, bound))
        return clamped

    def _helper(self, call: ast.Call) -> Helper | None:
        return self._helpers.get(call.func.id) if isinstance(call.func, ast.Name) else None

    def _passed_values(self, helper: Helper, call: ast.Call) -> list[ast.expr]:
        """Checks a call of a helper, and gives those of its arguments that are neither groups nor tables."""
        if call.keywords or len(call.args) != len(helper.parameters):
            problem = f"{helper.name} takes {len(helper.parameters)} by position, not {len(call.args)}"
            raise self._refuse(call, problem, f"Write {helper.name}({', '.join(helper.parameters)}).")
        return [argument for argument in call.args if not self._declared(argument)]

    def _declared(self, argument: ast.expr) -> Group | Input | None:
        """The group or table that an argument names."""
        if not isinstance(argument, ast.Name) or argument.id in self._values or argument.id == "acc":
            return None
        item = self._inputs.get(argument.id)
        return self._groups.get(argument.id) if item is None else item if item.table else None

    def _inline(self, helper: Helper, call: ast.Call, passed: list[Node]) -> list[Node]:
        """As in Python, a helper sees its own names, and then the epilogue's as they are at the call."""
        if helper in self._calling or len(self._calling) == _DEEPEST_CALL:
            problem = "calls itself" if helper in self._calling else f"is called {_DEEPEST_CALL} helpers deep"
            raise self._refuse(call, f"{helper.name} {problem}", "A helper is inlined, so write the steps out.")
        self._source.count(helper.operations, call)
        callers = self._values, self._inputs, self._groups
        values, inputs, groups = (dict(self._outermost[0]), dict(self._outermost[1]), dict(self._outermost[2]))
        remaining = iter(passed)
        for name, argument in zip(helper.parameters, call.args, strict=True):
            values.pop(name, None)
            match self._declared(argument):
                case Group() as group:
                    groups[name] = group
                    inputs.pop(name, None)
                case Input() as table:
                    inputs[name] = table
                case None:
                    values[name] = next(remaining)
        self._values, self._inputs, self._groups = values, inputs, groups
        self._calling.append(helper)
        try:
            for statement in helper.assignments:
                self.run(statement)
            return self._evaluate_all(helper.result)
        except RecipeError as error:
            if len(self._calling) > 1:
                raise
            where = f"in {helper.name}, as called at line {self._source.position(call).line}"
            raise RecipeError(error.position, f"{error.problem} ({where})", error.hint) from None
        finally:
            self._calling.pop()
            self._values, self._inputs, self._groups = callers

    def _check_brackets(self, comparison: ast.Compare, values: list[Node]) -> None:
        """Python reads `i > 0 & i < 5` as `i > (0 & i) < 5`, and `i > 0 & mask` as `i > (0 & mask)`."""
        sides = [comparison.left, *comparison.comparators]
        for side, value in zip(sides, values, strict=True):
            joins = isinstance(side, ast.BinOp) and isinstance(side.op, ast.BitAnd | ast.BitOr | ast.BitXor)
            has_boolean = any(isinstance(arg, Pointwise) and arg.op == "to_int" for arg in value.args)
            if joins and (has_boolean or side in sides[1:-1]) and not self._source.in_brackets(side):
                raise self._refuse(side, "this operator binds more tightly than a comparison", BRACKET_COMPARISONS)

    def _look_up(self, name: str) -> Node:
        build = self._build
        if name in self._values:
            return self._values[name]
        if item := self._inputs.get(name):
            if item.table:
                raise build.refuse(
                    f"{quote(name)} is a table, since its shape has bare lengths, so it is read by index",
                    f"Write {name}[{', '.join('ij'[: len(item.table)])}], or give it a shape such as [], [m] or [n].",
                )
            return build.read(item)
        if name == "acc":
            return build.acc(self._acc)
        if name == "inf":
            return build.constant(math.inf)
        if name in self._groups:
            raise build.refuse(f"{quote(name)} is a group, not a value", f"Pass it last, as in sum(x, {name}).")
        if name in self._helpers:
            raise build.refuse(f"{quote(name)} is a helper, not a value", f"Call it, as in {name}(x).")
        if name in FUNCTIONS:
            raise build.refuse(f"{quote(name)} is a function, not a value", function_hint(name))
        known = suggest(name, {"acc", *self._values, *self._inputs})
        raise build.refuse(f"unknown name {quote(name)}", f"Assign it first, or declare it under `inputs`. {known}")

    def _operator(self, op: ast.AST, owner: ast.expr | ast.stmt) -> str:
        if type(op) not in OPERATORS:
            raise self._refuse(owner, "this operator is not allowed in an epilogue", form_hint(op))
        return OPERATORS[type(op)]

    def _function(self, call: ast.Call) -> str:
        if isinstance(call.func, ast.Name) and call.func.id in FUNCTIONS:
            return call.func.id
        spelling = self._source.spelling(call.func)
        near = suggest(spelling, self._helpers)
        hint = near if near.startswith("Did") else function_hint(spelling.rpartition(".")[2])
        raise self._refuse(call, f"unknown function {quote(spelling)}", hint)

    def _arguments(self, call: ast.Call) -> list[ast.expr]:
        """Checks a call's arguments, and returns those that are values, without the group or dtype."""
        name = self._function(call)
        parameters = FUNCTIONS[name]
        if call.keywords:
            hint = " The tanh form is gelu_tanh(x)." if name == "gelu" else ""
            raise self._refuse(call.keywords[0], "arguments are given by position", f"Write {usage(name)}.{hint}")
        count = self._group(call).size + 1 if name == "join" and call.args else len(parameters)
        if len(call.args) != count:
            hint = "Give each member, then the group." if name == "join" else f"Write {usage(name)}."
            raise self._refuse(call, f"{name} takes {count} argument{'s' * (count > 1)}, not {len(call.args)}", hint)
        return call.args[:-1] if parameters[-1] in ("group", "dtype") else call.args

    def _group(self, call: ast.Call) -> Group:
        last, function = call.args[-1], self._function(call)
        name = last.id if isinstance(last, ast.Name) else self._source.spelling(last)
        if name not in self._groups:
            hint = "Declare it under `groups`, such as pair: {axis: n, size: 2}, and pass its name."
            nearest = f" {suggest(name, self._groups)}" if self._groups else ""
            raise self._refuse(last, f"{function} takes a group last, and {quote(name)} is none", hint + nearest)
        group = self._groups[name]
        if function in ("split", "join"):
            check_split_group(function, group, self._source.position(last))
        return group

    def _dtype(self, expression: ast.expr) -> Dtype:
        spelling = self._source.spelling(expression).strip("'\"")
        if dtype := find_dtype(spelling):
            return dtype
        raise self._refuse(expression, f"unknown dtype {quote(spelling)}", dtype_hint(spelling))

    def _table(self, subscript: ast.Subscript) -> Input:
        name = subscript.value.id if isinstance(subscript.value, ast.Name) else self._source.spelling(subscript.value)
        if name in self._inputs and name not in self._values and self._inputs[name].table:
            return self._inputs[name]
        raise self._refuse(
            subscript,
            f"{quote(name)} is not a table, so it takes no index",
            "A table is an input with a shape such as [128] or [any, 64]. Other values broadcast by themselves.",
        )

    def _indices(self, subscript: ast.Subscript) -> list[ast.expr]:
        table = self._table(subscript)
        indices = subscript.slice.elts if isinstance(subscript.slice, ast.Tuple) else [subscript.slice]
        if len(indices) != len(table.table):
            raise self._refuse(
                subscript,
                f"{quote(table.name)} takes one index for each of its dimensions, not {len(indices)}",
                f"Write {table.name}[{', '.join('ij'[: len(table.table)])}].",
            )
        return indices
