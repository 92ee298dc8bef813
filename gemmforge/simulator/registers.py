"""Gluon's operations on values in registers: making, selecting, reducing, and hints to the compiler."""

import operator
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any

import numpy as np

from . import formats
from .fault import SimulationError
from .formats import FLOAT32, INT1, INT32, UINT32, Array, Format
from .tensor import Tensor, common_type, constant, to_tensor, unify


class PropagateNan(Enum):
    NONE = 0
    ALL = 1


def arange(start: int, end: int, layout: Any = None) -> Tensor:
    _check_shape([end - start])
    return Tensor(np.arange(start, end, dtype=np.int32), INT32)


def full(shape: Any, value: Any, dtype: Format, layout: Any = None) -> Tensor:
    _check_shape(shape)
    return (value.to(dtype) if isinstance(value, Tensor) else constant(value, dtype)).broadcast_to(shape)


def zeros(shape: Any, dtype: Format, layout: Any = None) -> Tensor:
    return full(shape, 0, dtype)


def full_like(input: Tensor, value: Any, shape: Any = None, dtype: Format | None = None, layout: Any = None) -> Tensor:
    return full(input.shape if shape is None else shape, value, dtype or input.dtype)


def zeros_like(input: Tensor, shape: Any = None, dtype: Format | None = None, layout: Any = None) -> Tensor:
    return full_like(input, 0, shape, dtype)


def _check_shape(shape: Any) -> None:
    if any(not isinstance(size, int) or size < 1 or size & (size - 1) for size in shape):
        raise SimulationError(f"a tensor's shape is made of constant powers of two, unlike {list(shape)}")


def cast(input: Any, dtype: Format, fp_downcast_rounding: str | None = None, bitcast: bool = False) -> Tensor:
    return to_tensor(input).to(dtype, fp_downcast_rounding, bitcast)


def convert_layout(value: Tensor, layout: Any, assert_trivial: bool = False) -> Tensor:
    return value


def broadcast(input: Any, other: Any) -> tuple[Tensor, Tensor]:
    first, second = to_tensor(input), to_tensor(other)
    shape = np.broadcast_shapes(first.data.shape, second.data.shape)
    return first.broadcast_to(shape), second.broadcast_to(shape)


def join(a: Tensor, b: Tensor) -> Tensor:
    a, b = broadcast(a, b)
    if a.dtype is not b.dtype:
        raise SimulationError(f"cannot join {a.dtype} and {b.dtype}")
    return Tensor(np.stack([a.data, b.data], -1), a.dtype)


def gather(src: Tensor, index: Tensor, axis: int) -> Tensor:
    if ((index.data < 0) | (index.data >= src.shape[axis])).any():
        raise SimulationError("a gather's index is out of bounds")
    return Tensor(np.take_along_axis(src.data, index.data, axis), src.dtype)


def fp4_to_fp(src: Tensor, elem_type: Format, axis: int) -> Tensor:
    return Tensor.of(formats.unpack_e2m1(src.data, axis), elem_type)


def where(condition: Any, x: Any, y: Any) -> Tensor:
    (if_true, if_false), dtype = unify(x, y)
    chosen = np.asarray(np.where(to_tensor(condition).to(INT1).data, if_true, if_false))
    return Tensor.of(chosen[()], dtype)


def maximum(x: Any, y: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> Tensor:
    numbers, dtype = unify(x, y)
    return Tensor.of((np.maximum if propagate_nan.value else np.fmax)(*numbers), dtype)


def minimum(x: Any, y: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> Tensor:
    numbers, dtype = unify(x, y)
    return Tensor.of((np.minimum if propagate_nan.value else np.fmin)(*numbers), dtype)


def clamp(x: Any, min: Any, max: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> Tensor:
    return minimum(maximum(x, min, propagate_nan), max, propagate_nan)


def cdiv(x: Any, div: Any) -> Any:
    return (x + (div - 1)) // div


def reduce(input: Any, axis: int | None, combine_fn: Callable[..., Any], keep_dims: bool = False) -> Any:
    """As a tree, which is how lanes and warps combine. Each call of `combine_fn` does a whole level."""
    values = _as_tuple(input)
    rank = len(values[0].shape)
    values = [Tensor(x.data.ravel() if axis is None else np.moveaxis(x.data, axis, 0), x.dtype) for x in values]
    while values[0].shape[0] > 1:
        values = _as_tuple(combine_fn(*(x[0::2] for x in values), *(x[1::2] for x in values)))
    values = [x[0] for x in values]
    if keep_dims:
        values = [x.expand_dims(tuple(range(rank)) if axis is None else axis) for x in values]
    return values[0] if isinstance(input, Tensor) else tuple(values)


def associative_scan(input: Any, axis: int, combine_fn: Callable[..., Any], reverse: bool = False) -> Any:
    order = slice(None, None, -1 if reverse else 1)
    values = [Tensor(np.moveaxis(x.data, axis, 0)[order].copy(), x.dtype) for x in _as_tuple(input)]
    step = 1
    while step < values[0].shape[0]:
        combined = _as_tuple(combine_fn(*(x[:-step] for x in values), *(x[step:] for x in values)))
        for value, data in zip(values, [x.data.copy() for x in combined], strict=True):
            value.data[step:] = data
        step *= 2
    values = [Tensor(np.moveaxis(x.data[order], 0, axis), x.dtype) for x in values]
    return values[0] if isinstance(input, Tensor) else tuple(values)


def _as_tuple(values: Any) -> list[Tensor]:
    return [values] if isinstance(values, Tensor) else list(values)


def total(input: Tensor, axis: int | None = None, keep_dims: bool = False, dtype: Format | None = None) -> Tensor:
    return reduce(
        input.to(dtype or (_widened(input.dtype) if input.dtype.is_int() else input.dtype)),
        axis,
        operator.add,
        keep_dims,
    )


def running_total(input: Tensor, axis: int = 0, reverse: bool = False) -> Tensor:
    return associative_scan(input, axis, operator.add, reverse)


def largest(input: Tensor, axis: int | None = None, *, keep_dims: bool = False) -> Tensor:
    """Like Gluon's, it drops NaN."""
    return reduce(input.to(_widened(input.dtype)), axis, maximum, keep_dims)


def smallest(input: Tensor, axis: int | None = None, *, keep_dims: bool = False) -> Tensor:
    return reduce(input.to(_widened(input.dtype)), axis, minimum, keep_dims)


def _widened(dtype: Format) -> Format:
    return dtype if dtype.primitive_bitwidth >= 32 else {"float": FLOAT32, "int": INT32}.get(dtype.kind, UINT32)


def dynamic_range(*bounds: Any) -> Iterator[Tensor]:
    """Inside a kernel, `range` counts in a tensor of its bounds' type."""
    dtype = common_type(to_tensor(0), *map(to_tensor, bounds))
    return (Tensor(dtype.storage(index), dtype) for index in range(*bounds))


def static_range(*bounds: Any) -> range:
    if any(isinstance(bound, Tensor) for bound in bounds):
        raise SimulationError("static_range needs constant bounds")
    return range(*bounds)


def check(cond: Any, msg: str = "") -> None:
    """Assertions, and assumptions too: the compiler may miscompile if one is false."""
    if not to_tensor(cond).data.all():
        raise SimulationError(f"an assertion or an assumption is false. {msg}".strip())


def multiple_of(input: Any, values: Any) -> Any:
    """The hint is about the first element of each run of consecutive values. For pointers it counts bytes."""
    for axis, multiple, steps in _hinted_axes(input, values):
        data = np.moveaxis(np.atleast_1d(to_tensor(input).data), axis, -1)
        firsts = np.concatenate([data[..., :1], data[..., 1:][steps != _unit(input)]], axis=None)
        if (firsts % multiple).any():
            raise SimulationError(f"a value promised to be a multiple of {multiple} is not")
    return input


def max_contiguous(input: Any, values: Any) -> Any:
    return _check_runs(input, values, _unit(input), "consecutive")


def max_constancy(input: Any, values: Any) -> Any:
    return _check_runs(input, values, 0, "equal")


def _check_runs(input: Any, values: Any, step: int, quality: str) -> Any:
    for _, length, steps in _hinted_axes(input, values):
        if (steps[..., np.arange(1, steps.shape[-1] + 1) % length != 0] != step).any():
            raise SimulationError(f"runs of {length} values were promised to be {quality}, and are not")
    return input


def _hinted_axes(input: Any, values: Any) -> Iterator[tuple[int, int, Array]]:
    """For each axis with a hint: the axis, the hint, and the differences along that axis, which is moved last."""
    data = np.atleast_1d(to_tensor(input).data).astype(np.int64)
    for axis, value in enumerate([values] if isinstance(values, int) else values):
        if value > 1:
            yield axis, value, np.diff(np.moveaxis(data, axis, -1))


def _unit(value: Any) -> int:
    dtype = to_tensor(value).dtype
    return dtype.element_ty.itemsize if dtype.kind == "pointer" else 1
