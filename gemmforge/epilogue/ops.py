"""The operations of the IR, and the kinds that each takes and gives."""

from dataclasses import dataclass
from typing import Literal

# float:   floats to a float              number:  integers to an integer, or floats to a float
# integer: integers to an integer         compare: two of one kind, integer or float, to a bool
# logic:   bools to a bool                select:  a bool, then two of the result's kind
# convert: a narrower kind to the one that the op names
Rule = Literal["float", "number", "integer", "compare", "logic", "select", "convert"]


@dataclass(frozen=True)
class Op:
    name: str
    arity: int
    rule: Rule
    symbol: str = ""  # the operator that spells it; an op with none is called by name


def _ops(rule: Rule, arity: int, names: str = "", **symbols: str) -> list[Op]:
    return [Op(name, arity, rule) for name in names.split()] + [
        Op(name, arity, rule, symbol) for name, symbol in symbols.items()
    ]


POINTWISE = {
    op.name: op
    for op in (
        *_ops("number", 2, "maximum minimum", add="+", sub="-", mul="*"),
        *_ops("number", 1, "abs relu", neg="-"),
        *_ops("float", 2, div="/", pow="**"),
        *_ops("float", 1, "exp exp2 log log2 log1p sqrt rsqrt sin cos tanh erf floor ceil round"),
        *_ops("float", 1, "sigmoid silu softplus gelu gelu_tanh"),
        *_ops("integer", 2, floordiv="//", mod="%"),  # Python's rules; both give 0 for a divisor of 0
        *_ops("compare", 2, lt="<", le="<=", gt=">", ge=">=", eq="==", ne="!="),
        *_ops("logic", 2, both="&", either="|"),
        *_ops("logic", 1, invert="~"),
        *_ops("select", 3, "where"),
        *_ops("convert", 1, "to_int to_float"),
    )
}

# `mean` and `logsumexp` take floats; the others take floats or integers and keep the kind.
REDUCTIONS = ("sum", "mean", "prod", "amax", "amin", "logsumexp")
