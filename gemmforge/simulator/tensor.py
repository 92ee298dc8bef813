"""Values in registers, scalars included, with Triton's rules for promotion, overflow and division."""

import math
import operator
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import formats
from .fault import SimulationError
from .formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT1, INT32, INT64, UINT32, UINT64, Array, Format
from .layouts import UNKNOWN

_RANK = {"bool": 0, "uint": 1, "int": 1, "float": 2}


def _operator(function: Callable[..., Any], result: Format | None = None, divides: bool = False) -> tuple[Any, Any]:
    """An operator and its reflection."""

    def apply(left: Any, right: Any) -> "Tensor":
        (x, y), dtype = unify(left, right, divides=divides)
        return Tensor.of(function(x, y), result or dtype)

    return apply, lambda right, left: apply(left, right)


def _quotient(x: Array, y: Array) -> Array:
    if x.dtype.kind == "f":
        raise SimulationError("// takes integers only")
    return _unless_by_zero((x - np.fmod(x, y)) // y, y)


def _remainder(x: Array, y: Array) -> Array:
    return np.fmod(x, y) if x.dtype.kind == "f" else _unless_by_zero(np.fmod(x, y), y)


def _unless_by_zero(result: Array, divisor: Array) -> Array:
    """A GPU does not trap on an integer division by zero. It gives some number, and seldom numpy's 0."""
    return result if divisor.all() else np.where(divisor == 0, result.dtype.type(0x5B), result)


_add, _ = _operator(operator.add)
_subtract, _ = _operator(operator.sub)


class Tensor:
    """`data` holds the elements as memory would. A pointer is its address."""

    __slots__ = ("data", "dtype")
    __array_ufunc__ = None

    def __init__(self, data: Array, dtype: Format) -> None:
        self.data = data
        self.dtype = dtype

    @staticmethod
    def of(numbers: Array, dtype: Format) -> "Tensor":
        return Tensor(formats.encode(numbers, dtype), dtype)

    @property
    def numbers(self) -> Array:
        return formats.decode(self.data, self.dtype)

    @property
    def shape(self) -> list[int]:
        return list(self.data.shape)

    @property
    def numel(self) -> int:
        return self.data.size

    @property
    def type(self) -> Any:
        element = self.dtype if self.data.ndim else self.dtype.element_ty
        return SimpleNamespace(layout=UNKNOWN, shape=self.shape, element_ty=element, scalar=self.dtype)

    def to(self, dtype: Format, fp_downcast_rounding: str | None = None, bitcast: bool = False) -> "Tensor":
        if dtype is self.dtype:
            return self
        if bitcast:
            if dtype.primitive_bitwidth != self.dtype.primitive_bitwidth:
                raise SimulationError(f"cannot bitcast {self.dtype} to {dtype}, which has another width")
            return Tensor(self.data.view(dtype.storage), dtype)
        if fp_downcast_rounding not in (None, "rtne"):
            raise SimulationError(f"the simulator has no rounding mode {fp_downcast_rounding!r}")
        return Tensor.of(self.numbers, dtype)

    cast = to

    def reshape(self, *shape: Any, can_reorder: bool = False) -> "Tensor":
        return Tensor(self.data.reshape(_sizes(shape)), self.dtype)

    def permute(self, *dims: Any) -> "Tensor":
        return Tensor(self.data.transpose(_sizes(dims) or (1, 0)), self.dtype)

    trans = permute

    @property
    def T(self) -> "Tensor":
        return self.permute(1, 0)

    def ravel(self) -> "Tensor":
        return self.reshape(self.numel)

    def split(self) -> tuple["Tensor", "Tensor"]:
        if self.shape[-1:] != [2]:
            raise SimulationError(f"split needs a last dimension of 2, not the shape {self.shape}")
        return Tensor(self.data[..., 0], self.dtype), Tensor(self.data[..., 1], self.dtype)

    def expand_dims(self, axis: Any) -> "Tensor":
        return Tensor(np.expand_dims(self.data, axis), self.dtype)

    def broadcast_to(self, *shape: Any) -> "Tensor":
        return Tensor(np.broadcast_to(self.data, _sizes(shape)), self.dtype)

    def __getitem__(self, index: Any) -> "Tensor":
        return Tensor(self.data[index], self.dtype)

    def __add__(self, other: Any) -> "Tensor":
        if self.dtype.kind == "pointer":
            return Tensor(self.data + self._bytes(other), self.dtype)
        return other + self if isinstance(other, Tensor) and other.dtype.kind == "pointer" else _add(self, other)

    def __sub__(self, other: Any) -> "Tensor":
        if self.dtype.kind == "pointer":
            return Tensor(self.data - self._bytes(other), self.dtype)
        return _subtract(self, other)

    def _bytes(self, elements: Any) -> Array:
        offset = to_tensor(elements)
        if not offset.dtype.is_int():
            raise SimulationError(f"cannot add {offset.dtype} to a pointer")
        return offset.data.astype(np.int64) * np.int64(self.dtype.element_ty.itemsize)

    def __truediv__(self, other: Any) -> "Tensor":
        (x, y), dtype = unify(self, other, divides=True)
        dtype = FLOAT64 if dtype is FLOAT64 else FLOAT32
        return Tensor(x.astype(dtype.storage, copy=False) / y.astype(dtype.storage, copy=False), dtype)

    def __rtruediv__(self, other: Any) -> "Tensor":
        return constant(other, common_type(self, other, divides=True)) / self

    def __rsub__(self, other: Any) -> "Tensor":
        return _subtract(other, self)

    def __neg__(self) -> "Tensor":
        return Tensor.of(-self.numbers, self.dtype)

    def __invert__(self) -> "Tensor":
        return Tensor(~self.data, self.dtype)

    __radd__ = __add__
    __mul__, __rmul__ = _operator(operator.mul)
    __floordiv__, __rfloordiv__ = _operator(_quotient, divides=True)
    __mod__, __rmod__ = _operator(_remainder, divides=True)
    __and__, __rand__ = _operator(operator.and_)
    __or__, __ror__ = _operator(operator.or_)
    __xor__, __rxor__ = _operator(operator.xor)
    __lshift__, __rlshift__ = _operator(operator.lshift)
    __rshift__, __rrshift__ = _operator(operator.rshift)
    __lt__, __gt__ = _operator(operator.lt, INT1)
    __le__, __ge__ = _operator(operator.le, INT1)
    __eq__ = _operator(operator.eq, INT1)[0]
    __ne__ = _operator(operator.ne, INT1)[0]

    def __bool__(self) -> bool:
        if self.data.size != 1:
            raise SimulationError(f"a condition must be a scalar, not of the shape {self.shape}")
        return bool(self.numbers)

    def __index__(self) -> int:
        return operator.index(self.data)

    def __repr__(self) -> str:
        return f"{self.dtype}({self.numbers})"


def to_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else constant(value, _natural_type(value))


def constant(value: Any, dtype: Format) -> Tensor:
    if dtype.is_floating():
        return Tensor.of(np.float64(value), dtype)
    try:
        return Tensor(dtype.storage(value), dtype)
    except OverflowError:
        raise SimulationError(f"the constant {value} is out of range for {dtype}") from None


def unify(*values: Any, divides: bool = False) -> tuple[list[Array], Format]:
    """The operands' numbers, in the type that an operation on them is done in."""
    dtype = common_type(*values, divides=divides)
    numbers = [(value.to(dtype) if isinstance(value, Tensor) else constant(value, dtype)).numbers for value in values]
    if len({x.ndim for x in numbers} - {0}) > 1:
        raise SimulationError(f"cannot broadcast the shapes {[list(x.shape) for x in numbers]}: their ranks differ")
    return numbers, dtype


def common_type(*values: Any, divides: bool = False) -> Format:
    """A Python number counts only if it is of a higher kind than every tensor: bool, then integer, then float."""
    types = [value.dtype for value in values if isinstance(value, Tensor)]
    if len(types) < len(values):
        highest = max((_RANK[dtype.kind] for dtype in types), default=-1)
        natural = (_natural_type(value) for value in values if not isinstance(value, Tensor))
        types += [dtype for dtype in natural if _RANK[dtype.kind] > highest]
    return _promote(frozenset(types), divides)


@cache
def _promote(types: frozenset[Format], divides: bool) -> Format:
    floats = {dtype for dtype in types if dtype.is_floating()}
    if not floats:
        if divides and len({dtype.kind == "int" for dtype in types}) > 1:
            raise SimulationError("cannot divide a signed integer and an unsigned one")
        return max(types, key=lambda dtype: (dtype.primitive_bitwidth, dtype.kind == "uint"))
    if FLOAT64 in floats:
        return FLOAT64
    if divides or FLOAT32 in floats:
        return FLOAT32
    if len(types) == 1:
        return next(iter(types))
    return FLOAT32 if BFLOAT16 in floats and FLOAT16 not in floats else FLOAT16


def _natural_type(value: Any) -> Format:
    if isinstance(value, bool):
        return INT1
    if isinstance(value, int):
        if -(2**31) <= value < 2**32:
            return INT32 if value < 2**31 else UINT32
        return INT64 if value < 2**63 else UINT64
    if isinstance(value, float):
        normal = value == 0 or not math.isfinite(value) or 2.0**-126 <= abs(value) <= (2 - 2**-23) * 2.0**127
        return FLOAT32 if normal else FLOAT64
    raise SimulationError(f"{value!r} is neither a tensor nor a number")


def _sizes(arguments: tuple[Any, ...]) -> tuple[int, ...]:
    """Shapes come as one sequence or as several arguments."""
    return tuple(arguments[0]) if len(arguments) == 1 and isinstance(arguments[0], list | tuple) else arguments
