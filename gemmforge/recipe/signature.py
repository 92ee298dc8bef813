"""From a recipe to the signature of its function."""

from dataclasses import replace
from functools import lru_cache

from ..dtypes import E2M1, E8M0, Dtype
from ..epilogue.ir import Extent, Input, Reduce, Shape, in_order
from ..epilogue.parts import padded
from ..runtime.shapes import PACKED_K, PACKED_SHAPE, Argument, Dim, Sizes
from ..runtime.signature import Rule, Signature
from ..runtime.swizzle import swizzled_argument
from .in_place import overwritable_inputs
from .model import Operand, Output, Recipe, Size
from .widths import completed

_E, _K = (Dim("e"),), Dim("k")
_TILE_ROWS, _TILE_BYTES = 16, 32  # of a pre-tiled operand
_OTHER_STORAGE = {E8M0: ("uint8",), E2M1: ("float4_e2m1fn_x2",)}


@lru_cache(maxsize=64)
def signature_of(recipe: Recipe) -> Signature:
    a_rows = Dim("gathered" if recipe.gather else "m")
    a_batch = _E if recipe.stacks("a") else ()
    b_batch = _E if recipe.stacks("b") else ()
    weights = {name: Dim("n", part=name if recipe.b.parts else "") for name in recipe.tensors("b")}
    arguments = [
        _operand("a", recipe.a, a_batch, a_rows, recipe.a_k_major),
        *(_operand(name, recipe.b, b_batch, rows, recipe.b_k_major) for name, rows in weights.items()),
        *(
            _operand(f"{side}{term}", recipe.a, batch, rows, k_major, Dim(f"k{term}"))
            for term in range(2, recipe.terms + 1)
            for side, batch, rows, k_major in (
                ("a", a_batch, a_rows, recipe.a_k_major),
                ("b", b_batch, Dim("n"), recipe.b_k_major),
            )
        ),
        *map(_input, recipe.inputs),
        *_scales("a", recipe.a, a_batch, a_rows),
        *(scale for name, rows in weights.items() for scale in _scales(name, recipe.b, b_batch, rows)),
    ]
    if recipe.problem in ("ragged_m", "ragged_k"):
        arguments.append(Argument("offsets", ("int32",), _E, keyword=True))
    for name, present in (("gather", recipe.gather), ("scatter", recipe.scatter)):
        if present:
            arguments.append(Argument(name, ("int32", "int64"), (Dim("m"),), keyword=True))
    return Signature(
        name=recipe.name,
        doc=recipe.doc,
        problem=recipe.problem,
        arguments=tuple(arguments),
        outputs=tuple(_output(recipe, output) for output in recipe.outputs),
        rules=tuple(Rule(_dim("n", rule.extent), rule.of, rule.reason) for rule in recipe.program.multiples),
        leading=_takes_leading_dimensions(recipe),
        batch_invariant=recipe.batch_invariant,
        terms=recipe.terms,
        parts=recipe.b.parts,
        segments=padded(recipe.segments),
    )


def sizes_of(recipe: Recipe, size: Size, scattered: int | None = None) -> Sizes:
    size = completed(recipe, size)
    k2, k3, *_ = *size.further, 0, 0
    widths = dict(zip(recipe.b.parts, size.widths, strict=True))
    return Sizes(size.m, size.n, size.k, size.e, scattered=scattered, widths=widths, k2=k2, k3=k3)


def _takes_leading_dimensions(recipe: Recipe) -> bool:
    nodes = in_order(recipe.program.results.values())
    shapes = [node.shape for node in nodes] + [entry.shape for entry in recipe.inputs]
    groups_rows = any(isinstance(node, Reduce) and node.group.axis == "m" for node in nodes) or any(
        shape.rows not in (None, Extent()) for shape in shapes
    )
    plain_rows = recipe.a_k_major and recipe.a.transform == "none" and not (recipe.gather or recipe.scatter)
    return recipe.problem == "dense" and plain_rows and not groups_rows


def _operand(name: str, operand: Operand, batch: tuple[Dim, ...], rows: Dim, k_major: bool, k: Dim = _K) -> Argument:
    dims: tuple[Dim, ...] = (rows, _packed(k, operand.dtype))
    if operand.transform != "none":
        depth = _TILE_BYTES * 8 // operand.dtype.bits
        tile = (Dim(times=_TILE_ROWS), _packed(Dim(times=depth), operand.dtype))
        dims = (replace(rows, over=_TILE_ROWS), Dim("k", over=depth), *tile)
    elif operand.packed:
        dims = (rows, Dim("k", over=PACKED_K), *(Dim(times=length) for length in PACKED_SHAPE))
    elif not k_major:
        dims = dims[::-1]
    stored = Argument(name, _storage(operand.dtype), batch + dims, format=operand.dtype.name)
    return replace(stored, transform="packed" if operand.packed else operand.transform, zero_point=operand.zero_point)


def _scales(name: str, operand: Operand, batch: tuple[Dim, ...], rows: Dim) -> list[Argument]:
    if operand.scale is None:
        return []
    dims = (*batch, replace(rows, over=operand.scale.block[0]), Dim("k", over=operand.scale.block[1]))
    roles = ("scale", "zero") if operand.zero else ("scale",)
    dtype = operand.scale.dtype
    plain = [Argument(f"{name}_{role}", _storage(dtype), dims, keyword=True, format=dtype.name) for role in roles]
    return [swizzled_argument(each) for each in plain] if operand.scale.swizzled else plain


def _input(entry: Input) -> Argument:
    default = "" if entry.default is None else repr(entry.default)
    if entry.dtype is None:
        return Argument(entry.name, integer=entry.integer, default=default)
    table = tuple(Dim("any") if length is None else Dim(times=length) for length in entry.table)
    dims = (_E if entry.per_expert else ()) + (table or _dims(entry.shape, "m", entry.dtype))
    return Argument(entry.name, _storage(entry.dtype), dims, column_major=entry.column_major, default=default)


def _output(recipe: Recipe, output: Output) -> Argument:
    batch = _E if recipe.stacks_outputs else ()
    rows = "scattered" if recipe.scatters(output) else "m"
    dims = _dims(recipe.program.results[output.name].shape, rows, output.dtype)
    plain = Argument(
        output.name,
        _storage(output.dtype),
        batch + dims,
        column_major=output.column_major,
        in_place=overwritable_inputs(recipe, output),
        scatter=output.scatter,
    )
    return swizzled_argument(plain) if output.swizzled else plain


def _dims(shape: Shape, rows: str, dtype: Dtype) -> tuple[Dim, ...]:
    dims = [_dim(rows, shape.rows)] if shape.rows else []
    return (*dims, _packed(_dim("n", shape.cols), dtype)) if shape.cols else tuple(dims)


def _dim(axis: str, extent: Extent) -> Dim:
    return Dim.spanning(axis, extent.span, extent.part)


def _packed(dim: Dim, dtype: Dtype) -> Dim:
    if dtype.bits >= 8:
        return dim
    return replace(dim, times=dim.times // 2) if dim.times % 2 == 0 else replace(dim, over=dim.over * 2)


def _storage(dtype: Dtype) -> tuple[str, ...]:
    return (dtype.torch_name, *_OTHER_STORAGE.get(dtype, ()))
