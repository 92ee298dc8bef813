"""Keeps a power of integers exact where it is compared, cast or stored as an integer.

`3 ** k` has to be a float, since k may be negative. So what is computed from it and from integers alone is computed
in 64 bits too, and that result is taken wherever it is the true one.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from ..errors import RecipeError
from .infer import Builder
from .ir import Broadcast, Constant, Join, Node, Part, Pointwise, Reduce, Split, Total, in_order
from .ops import POINTWISE, REDUCTIONS
from .ops.bits import wrap

_EXPONENT_BITS = 6  # only 0, 1 and -1 have a power of 64 or more that fits
_LARGEST = 2.0**63 * (1 - 2.0**-12)  # the float has rounding errors, so it must stay clear of the end of i64


@dataclass(frozen=True)
class _Whole:
    value: Node
    valid: Node | None = None  # 1 or 0, in the value's shape. None if it holds no power, and so is always valid


class WholePowers:
    def __init__(self, build: Builder) -> None:
        self._build = build
        self._wholes: dict[Node, _Whole | None] = {}

    def exactly(self, use: Callable[..., Node], *args: Node) -> Node:
        """`use(*args)`, which must give an integer or a boolean."""
        build, wholes = self._build, self._wholes_of(args)
        if not wholes or not (valid := self._all(whole.valid for whole in wholes)):
            return use(*args)
        exact = use(*(whole.value for whole in wholes))
        return build.apply("where", build.apply("ne", valid, build.constant(0)), exact, use(*args))

    def holds_one(self, value: Node) -> bool:
        return any(whole.valid for whole in self._wholes_of([value]))

    def _wholes_of(self, roots: Sequence[Node]) -> list[_Whole]:
        """Empty unless each has one."""
        for node in in_order(roots) if self._build.has_power else ():
            if node not in self._wholes:
                try:
                    self._wholes[node] = self._whole(node)
                except RecipeError:  # constants whose product passes 64 bits
                    self._wholes[node] = None
        wholes = [whole for root in roots if (whole := self._wholes.get(root))]
        return wholes if len(wholes) == len(roots) else []

    def _whole(self, node: Node) -> _Whole | None:
        build = self._build
        if node.kind != "float":
            return _Whole(node)
        if isinstance(node, Constant):
            return (
                _Whole(build.constant(int(node.value))) if abs(node.value) < _LARGEST and node.value % 1 == 0 else None
            )
        args = [whole for arg in node.args if (whole := self._wholes[arg])]
        if not args or len(args) < len(node.args):
            return None
        values, conditions = [arg.value for arg in args], [arg.valid for arg in args]
        match node:
            case Pointwise(op="to_float"):
                return _Whole(build.convert(values[0], "int"))
            case Pointwise(op="pow"):
                value = self._power(*values)
                conditions.append(build.convert(build.apply("ge", values[1], build.constant(0)), "int"))
            case Pointwise() if POINTWISE[node.op].rule in ("number", "select") or POINTWISE[node.op].keeps_integers:
                value = build.apply(node.op, *values)
            case Reduce() if REDUCTIONS[node.op].rule == "number":
                value = build.reduce(node.op, values[0], node.group)
                conditions = [valid and build.reduce("amin", valid, node.group) for valid in conditions]
            case Total() if node.op in REDUCTIONS and REDUCTIONS[node.op].rule == "number":
                value = build.total(node.op, values[0], node.axis)
                conditions = [valid and build.total("amin", valid, node.axis) for valid in conditions]
            case Broadcast() | Split() | Join() | Part():
                value = replace(node, kind="int", args=tuple(values))
                moved = tuple(valid or build.constant(1) for valid in conditions)
                conditions = [replace(node, kind="int", args=moved)] if any(conditions) else []
            case _:
                return None
        if not any(conditions):
            return _Whole(value)
        fits = build.apply("lt", build.apply("abs", node), build.constant(_LARGEST))
        return _Whole(value, self._all([*conditions, build.convert(fits, "int")]))

    def _all(self, conditions: Iterable[Node | None]) -> Node | None:
        result = None
        for condition in filter(None, conditions):
            result = self._build.apply("minimum", result, condition) if result else condition
        return result

    def _power(self, base: Node, exponent: Node) -> Node:
        """By squaring. Squares that the exponent does not need may wrap around."""
        apply, constant = self._build.apply, self._build.constant
        odd = apply("mod", exponent, constant(2))
        exponent = apply("minimum", exponent, apply("add", odd, constant(2**_EXPONENT_BITS - 2)))
        result = constant(1)
        for bit in range(_EXPONENT_BITS):
            digit = apply("mod", apply("floordiv", exponent, constant(2**bit)), constant(2))
            result = apply("where", apply("ne", digit, constant(0)), apply("mul", result, base), result)
            base = constant(wrap(int(base.value) ** 2)) if isinstance(base, Constant) else apply("mul", base, base)
        return result
