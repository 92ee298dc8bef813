"""Which operands exist, which of them pair, and what they sum into."""

from ..dtypes import BF16, E2M1, E4M3, E5M2, E8M0, F16, F32, I8, I32, U4, Dtype
from .model import Operand, Scale
from .schema import OperandKeys, RecipeKeys
from .tree import Tree, refuse

_HALF = (BF16, F16)
_FP8 = (E4M3, E5M2)
_SCALED = (*_FP8, E2M1, U4)
_PARTNERS = {  # what `b` may be, by the dtype of `a`
    **{dtype: (dtype, *_SCALED) for dtype in _HALF},
    **dict.fromkeys((*_FP8, E2M1), (*_FP8, E2M1)),
    I8: (I8,),
}
_SCALE_DTYPES = (F32, BF16, F16, E8M0, E4M3)
_ADD_SCALE = "Add one, as in {dtype: %s, scale: {dtype: %s}}."
_EXAMPLE_SCALES = {U4: "bf16, block: [1, 128]", E2M1: "e8m0, block: [1, 32]"}


def read_operands(keys: RecipeKeys, layout: str, tree: Tree) -> tuple[Operand, Operand, Dtype]:
    """`a`, `b` and the accumulator's dtype."""
    a, b = _operand("a", keys.a, layout, tree), _operand("b", keys.b, layout, tree)
    _check_pair(a, b, tree)
    _check_scaled(a, b, tree)
    if keys.gather and a.transform != "none":
        raise refuse(tree, ("a", "transform"), "rows cannot be gathered from a pre-tiled a", "Remove the transform.")
    allowed = (I32,) if a.dtype is I8 else (F32, F16) if a.dtype is b.dtype is F16 else (F32,)
    if keys.acc and keys.acc not in allowed:
        raise refuse(
            tree,
            ("acc",),
            f"{a.dtype} by {b.dtype} cannot be summed in {keys.acc}",
            f"Use {' or '.join(map(str, allowed))}. The dtype of a result goes under `outputs`.",
        )
    return a, b, keys.acc or allowed[0]


def _operand(name: str, keys: OperandKeys, layout: str, tree: Tree) -> Operand:
    dtype = keys.dtype
    if dtype not in (*_HALF, *_SCALED, I8):
        raise refuse(
            tree, (name, "dtype"), f"an operand cannot be {dtype}", "Use bf16, f16, e4m3, e5m2, i8, e2m1 or u4."
        )
    if dtype.bits == 4 and layout["ab".index(name)] != "nt"["ab".index(name)]:
        raise refuse(tree, (name, "dtype"), f"{dtype} is packed along K, so K must be contiguous", "Use layout: nt.")
    if keys.zero and dtype is not U4:
        raise refuse(tree, (name, "zero"), f"only u4 has zeros, not {dtype}", "Remove zero.")
    if keys.transform != "none":
        if layout != "nt":
            raise refuse(tree, (name, "transform"), f"a transform needs layout nt, not {layout}", "Use layout: nt.")
        if dtype.bits == 4:
            raise refuse(tree, (name, "transform"), "only 16-bit and 8-bit operands are pre-tiled", "Remove it.")
    return Operand(dtype, _scale(name, keys, tree), keys.zero, keys.transform)


def _scale(name: str, keys: OperandKeys, tree: Tree) -> Scale | None:
    if keys.scale is None:
        return None
    path, dtype, block = (name, "scale"), keys.scale.dtype, keys.scale.block
    if keys.dtype not in _SCALED:
        raise refuse(
            tree,
            path,
            f"{keys.dtype} takes no block scale; e4m3, e5m2, e2m1 and u4 do",
            "A scale for each row or column is an input, which the epilogue multiplies by.",
        )
    if dtype not in _SCALE_DTYPES:
        raise refuse(tree, (*path, "dtype"), f"a scale cannot be {dtype}", "Use f32, bf16, f16, e8m0 or e4m3.")
    if len(block) != 2:
        raise refuse(tree, (*path, "block"), "a block is two numbers: rows, then K", "Write one such as [1, 128].")
    if block[1] % 16:
        nearest = max(16, round(block[1] / 16) * 16)
        raise refuse(
            tree,
            (*path, "block", 1),
            f"a block's length along K is a multiple of 16, not {block[1]}",
            f"Use {nearest}. A block is [rows, K] in every layout.",
        )
    return Scale(dtype, (block[0], block[1]))


def _check_pair(a: Operand, b: Operand, tree: Tree) -> None:
    if b.dtype in _PARTNERS.get(a.dtype, ()):
        return
    problem = f"{a.dtype} does not pair with {b.dtype}"
    if a.dtype is U4 or (b.dtype in _HALF and a.dtype in _SCALED):
        raise refuse(tree, ("a", "dtype"), problem, "Quantised weights go in b, with bf16 or f16 in a.")
    if a.dtype in _HALF:
        partners = f"{a.dtype}, or scaled e4m3, e5m2, e2m1 or u4"
    else:
        partners = "i8" if a.dtype is I8 else "e4m3, e5m2 or e2m1"
    raise refuse(tree, ("b", "dtype"), problem, f"Make b {partners}.")


def _check_scaled(a: Operand, b: Operand, tree: Tree) -> None:
    """Quantised weights beside a 16-bit `a` need a scale, and so does a pair with e2m1 in it."""
    if a.scale or b.scale:
        return
    if b.dtype is E2M1 or (a.dtype in _HALF and b.dtype in _SCALED):
        name, dtype = "b", b.dtype
    elif a.dtype is E2M1:
        name, dtype = "a", a.dtype
    else:
        return
    example = _EXAMPLE_SCALES.get(dtype, "f32, block: [128, 128]")
    raise refuse(tree, (name,), f"{a.dtype} by {b.dtype} needs a block scale on {name}", _ADD_SCALE % (dtype, example))
