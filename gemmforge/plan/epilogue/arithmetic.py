"""Builds the tile program's pointwise values. Integers act as 64-bit, but use 32 bits where their bounds allow."""

from ...dtypes import F32, I32, I64, Dtype
from ...epilogue.fold import to_f32
from ...epilogue.ops import POINTWISE
from ...epilogue.ops.definition import IntegerBounds
from .values import Register, Value, Values

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_UNIFORM_VALUES = 2.0**24


def bounds_of(dtype: Dtype) -> IntegerBounds:
    return int(dtype.lowest), int(dtype.highest)


def register_for(bounds: IntegerBounds) -> Register:
    return "i32" if I32.lowest <= bounds[0] and bounds[1] <= I32.highest else "i64"


def wrapped(bounds: IntegerBounds) -> IntegerBounds:
    """A result that may overflow 64 bits may be anything."""
    return bounds if I64.lowest <= bounds[0] and bounds[1] <= I64.highest else bounds_of(I64)


def _invertible(x: Value) -> bool:
    """Whether x is `maximum(y, floor) * factor`, like a quantiser's scale, with neither x nor 1 / x subnormal."""
    factor = 1.0
    if x.op == "mul" and x.args[1].is_constant:
        x, factor = x.args[0], x.args[1].detail
    floors = [arg.detail for arg in x.args if arg.is_constant] if x.op == "maximum" else []
    return 0 < factor <= 0.25 and max(floors, default=0) * factor >= 2.0**-125


def _with_constant(op: str, y: int) -> tuple[str, int] | None:
    """The arithmetic that a bitwise op amounts to, which has tighter bounds, and which lane analysis follows."""
    if op in ("shift_left", "shift_right") and 0 <= y < 63:
        return "mul" if op == "shift_left" else "floordiv", 2**y
    return ("mod", y + 1) if op == "bitwise_and" and 0 < y < 2**62 and (y + 1).bit_count() == 1 else None


class PointwiseBuilder(Values):
    def __init__(self, converts_fp8: bool) -> None:
        super().__init__()
        self._converted = ("bf16", "f16", "f32", "i8", "i32", "i64", *(("e4m3", "e5m2") if converts_fp8 else ()))

    def storage(self, dtype: Dtype) -> str:
        """The type that a kernel loads and stores for a dtype: plain bytes, if no instruction converts it."""
        return dtype.name if dtype.name in self._converted else "u8"

    def constant(self, number: bool | int | float, register: Register | None = None) -> Value:
        if isinstance(number, bool):
            return self.make("constant", "bool", detail=number)
        if isinstance(number, int):
            bounds = (number, number)
            return self.make("constant", register or register_for(bounds), detail=number, bounds=bounds)
        # A normal f32 stays as the user wrote it; the compiler rounds it.
        ordinary = 2.0**-126 <= abs(number) <= F32.highest
        return self.make("constant", "f32", detail=number if ordinary else to_f32(number))

    def convert(self, x: Value, register: Register) -> Value:
        """From a narrower kind, or between integers that fit."""
        if x.register == register:
            return x
        if x.is_constant:
            return self.constant(float(x.detail) if register == "f32" else int(x.detail), register)
        return self.make(f"to_{register}", register, x, bounds=(0, 1) if x.register == "bool" else x.bounds)

    def apply(self, op: str, *operands: Value | int | float) -> Value:
        """An op of the language, on arguments of the kinds that it takes."""
        args = [x if isinstance(x, Value) else self.constant(x) for x in operands]
        last = args[-1]
        if op in ("to_float", "to_int"):
            return self.convert(last, "f32" if op == "to_float" else "i32")
        if op == "relu":
            return self.apply("maximum", last, 0.0 if last.register == "f32" else 0)
        if op == "philox":
            return self.make(op, "f32", self.convert(args[0], "i64"), *(self.convert(x, "i32") for x in args[1:]))
        if last.register in ("i32", "i64"):
            return self._integer(op, args)
        if op in _MIRRORED and (
            compared := self._compare_word(op, *args) or self._compare_word(_MIRRORED[op], *args[::-1])
        ):
            return compared
        if op == "div" and (inverse := self._safe_inverse(last)):
            return self.make("mul", "f32", args[0], inverse)
        return self.make(op, "bool" if POINTWISE[op].rule == "compare" else last.register, *args)

    def apply_exactly(self, op: str, *args: Value) -> Value:
        """As `apply`, but a quotient or a square root that f32 holds comes out exact, by a Newton step."""
        rough = self.apply(op, *args)
        if op == "div":
            factor, slope = args[1], self._safe_inverse(args[1]) or self.apply("div", 1.0, args[1])
        elif op == "sqrt":
            factor, slope = rough, self.apply("div", 0.5, rough)
        else:
            return rough
        residual = self.make("fma", "f32", self.apply("neg", rough), factor, args[0])
        better = self.make("fma", "f32", residual, slope, rough)
        # At 0 and infinity the step gives NaN, or loses a sign.
        small = self.apply("lt", self.apply("abs", self.apply("sub", better, rough)), self.apply("abs", rough))
        return self.apply("where", small, better, rough)

    def _compare_word(self, op: str, x: Value, limit: Value) -> Value | None:
        """Compares `uniform` with a limit that many elements share, without making a float of its word."""
        if x.op != "unit_interval" or all(limit.varies):
            return None
        scaled, every = self.apply("mul", limit, _UNIFORM_VALUES), _UNIFORM_VALUES
        # How many of its values come before the limit. No comparison with NaN holds.
        count = (
            self.apply("ceil", scaled) if op in ("lt", "ge") else self.apply("add", self.apply("floor", scaled), 1.0)
        )
        if op in ("lt", "le"):
            count = self.apply("where", self.apply("gt", count, 0.0), self.apply("minimum", count, every), 0.0)
        else:
            count = self.apply("where", self.apply("lt", count, every), self.apply("maximum", count, 0.0), every)
        among = self.make("among_first", "bool", x.args[0], self.make("to_i32", "i32", count, bounds=(0, int(every))))
        return among if op in ("lt", "le") else self.apply("invert", among)

    def _safe_inverse(self, y: Value) -> Value | None:
        """1 / y, where it is worked out once for many elements, and is known to be a normal number."""
        if y.is_constant and 2.0**-126 <= abs(y.detail) <= 2.0**126:
            return self.constant(1 / to_f32(y.detail))
        if y.op == "broadcast" and _invertible(y.args[0]):
            inverse = self.make("reciprocal", "f32", y.args[0])
            return self.make("broadcast", "f32", inverse, detail=y.detail, domain=y.domain)
        return None

    def _integer(self, op: str, args: list[Value]) -> Value:
        definition = POINTWISE[op]
        conditions, numbers = (args[:1], args[1:]) if definition.rule == "select" else ([], args)
        if numbers[-1].is_constant and numbers[-1].detail == definition.right_identity:
            return numbers[0]
        if numbers[-1].is_constant and (simpler := _with_constant(op, numbers[-1].detail)):
            return self.apply(simpler[0], numbers[0], simpler[1])
        compares = definition.rule == "compare"
        if compares:
            numbers = [self._narrowed(x, other) for x, other in zip(numbers, numbers[::-1], strict=True)]
            bounds = (0, 0)
        else:
            assert definition.bounds, f"{op} takes integers, so its definition needs bounds"
            bounds = wrapped(definition.bounds(*(x.bounds for x in numbers)))
        wide = definition.in_64_bits or register_for(bounds) == "i64" or any(x.register == "i64" for x in numbers)
        register: Register = "i64" if wide else "i32"
        numbers = [self.convert(x, register) for x in numbers]
        if compares:
            return self.make(op, "bool", *numbers)
        if op in ("floordiv", "mod"):
            op, numbers = self._cheapest_division(op, *numbers)
        return self.convert(self.make(op, register, *conditions, *numbers, bounds=bounds), register_for(bounds))

    def _narrowed(self, x: Value, other: Value) -> Value:
        """Clamps a per-row or per-column i64 to just outside `other`'s bounds, so that they compare in 32 bits."""
        low, high = other.bounds[0] - 1, other.bounds[1] + 1
        cheap = any(theirs and not mine for mine, theirs in zip(x.varies, other.varies, strict=True))
        if x.register == "i32" or x.is_constant or not cheap or register_for((low, high)) == "i64":
            return x
        return self.apply("maximum", self.apply("minimum", x, high), low)

    def _cheapest_division(self, op: str, x: Value, y: Value) -> tuple[str, list[Value]]:
        if y.is_constant and y.detail > 0 and y.detail.bit_count() == 1:
            if op == "mod":
                return "mask", [x, self.constant(y.detail - 1, y.register)]
            return "shift", [x, self.constant(y.detail.bit_length() - 1, y.register)]
        if x.bounds[0] >= 0 and y.bounds[0] > 0:
            return ("remainder" if op == "mod" else "quotient"), [x, y]
        return op, [x, y]

    def encode(self, x: Value, dtype: Dtype) -> Value:
        """The value to store: an f32 if an instruction converts to the dtype, or else the element's encoded bits."""
        if dtype.kind == "bool":
            return self.convert(self._nonzero(x), "i32")
        if dtype.kind == "int":
            return self._saturate(x, dtype)
        x = self.convert(x, "f32")
        if self.storage(dtype) == "u8":
            return self.make(f"encode_{dtype}", "i32", x, bounds=(0, 2**dtype.bits - 1))
        return x

    def decode(self, stored: Value, dtype: Dtype) -> Value:
        if dtype.kind == "bool":
            return self._nonzero(stored)
        if dtype.kind == "float" and self.storage(dtype) == "u8":
            return self.make(f"decode_{dtype}", "f32", stored)
        return stored

    def cast(self, x: Value, dtype: Dtype) -> Value:
        stored = self.encode(x, dtype)
        if stored.register == "f32" and dtype != F32:
            return self.make("rounded", "f32", stored, detail=dtype.name)
        return self.decode(stored, dtype)

    def _nonzero(self, x: Value) -> Value:
        return x if x.register == "bool" else self.apply("ne", x, 0.0 if x.register == "f32" else 0)

    def _saturate(self, x: Value, dtype: Dtype) -> Value:
        low, high = bounds_of(dtype)
        register = register_for((low, high))
        if x.register == "f32":
            x = self.make(f"nearest_{register}", register, x, bounds=bounds_of(I32 if register == "i32" else I64))
        elif x.register == "bool":
            x = self.convert(x, "i32")
        if x.bounds[0] < low:
            x = self.apply("maximum", x, low)
        if x.bounds[1] > high:
            x = self.apply("minimum", x, high)
        return self.convert(x, register)
