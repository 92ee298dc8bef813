"""A recipe for each format of operand that the catalogue lacks, and for each way into the MMA under a hard epilogue."""

import functools

from tests.support.inline import group, inline, scaled, tensor

# Those of the catalogue that tests/gpu/test_operands.py calls.
OPERAND_CATALOGUE = (
    "fp8_blockwise",
    "mxfp4",
    "pretiled",
    "swiglu_fp8",
    "tf32",
    "w4a16",
    "w4a16_symmetric",
    "w4a8",
    "w8a16",
)

BLOCKWISE = {"a": scaled("e4m3", "f32", 1, 128), "b": scaled("e4m3", "f32", 128, 128)}
W4A16 = {"a": "bf16", "b": scaled("u4", "bf16", 1, 128, zero=True)}
MXFP4 = scaled("e2m1", "e8m0", 1, 32)
MXFP8 = scaled("e4m3", "e8m0", 1, 32)
SYMMETRIC = scaled("u4", "bf16", 1, 128, zero=8)
FP8_ROWS = scaled("e4m3", "f32", 1, "all")
NVFP4 = scaled("e2m1", "e4m3", 1, 16)

# Its results are the `a` and `a_scale` of a blockwise product.
GATED = {
    "epilogue": "gate, up = split(acc * 0.5 + bias, pair); y = silu(gate) * up; "
    "scale = maximum(amax(abs(y), block), 1e-4) / 448; out = y / scale",
    "inputs": {"bias": tensor("bf16", "n")},
    "groups": {"pair": group("n", 2, "chunked"), "block": group("n", 128)},
    "outputs": {"out": "e4m3", "scale": "f32"},
}


def swizzled(operand):
    return operand | {"scale": operand["scale"] | {"layout": "swizzled"}}


# As GATED, but to mxfp8 as cuBLAS reads it.
TO_SWIZZLED = GATED | {
    "epilogue": "gate, up = split(acc * 0.5 + bias, pair); y = silu(gate) * up; "
    "scale = cast(maximum(amax(abs(y), block), 1e-4) / 448, e8m0); out = y / scale",
    "groups": {"pair": group("n", 2, "chunked"), "block": group("n", 32)},
    "outputs": {"out": "e4m3", "scale": {"dtype": "e8m0", "layout": "swizzled"}},
}


def packed(operand):
    return operand | {"transform": "packed"}


def tiled(dtype, transform):
    return {"dtype": dtype, "transform": transform}


_KEYS = {
    "fp8_fast": {"a": "e4m3", "fast_accum": True, "outputs": {"out": "bf16"}},
    "fp8_mixed": {"a": "e5m2", "b": "e4m3"},
    "fp8_tn": {"a": "e4m3", "b": "e5m2", "layout": "tn"},
    "fp8_by_rows": {"a": scaled("e4m3", "bf16", 1, 256), "b": scaled("e5m2", "e8m0", 1, 128)},
    "fp8_b_scaled": {"a": "e4m3", "b": scaled("e4m3", "f32", 64, 128)},
    "i8_exact": {"a": "i8", "outputs": {"out": "i32"}},
    "i8_nn": {"a": "i8", "layout": "nn", "outputs": {"out": "i32"}},
    "f16_sums": {"a": "f16", "acc": "f16"},
    "u4_f16": {"a": "f16", "b": scaled("u4", "f16", 1, 64, zero=True)},
    "u4_f32_scales": {"a": "bf16", "b": scaled("u4", "f32", 4, 48)},
    "e2m1_f16": {"a": "f16", "b": NVFP4},
    "fp8_weights": {"a": "bf16", "b": scaled("e4m3", "f32", 128, 128), "layout": "tt"},
    "fp8_weights_f16": {"a": "f16", "b": scaled("e5m2", "f16", 1, 32)},
    "symmetric_f16": {"a": "f16", "b": scaled("u4", "f16", 1, 32, zero=8)},
    "symmetric_f32_scales": {"b": scaled("u4", "f32", 1, 64, zero=7)},
    "symmetric_rows": {"b": scaled("u4", "f16", 1, "all", zero=8), "problem": "ragged_m"},
    "u4_rows": {"b": scaled("u4", "bf16", 1, "all", zero=True)},
    "i8_groups": {"b": scaled("i8", "bf16", 1, 128)},
    "i8_groups_f16": {"a": "f16", "b": scaled("i8", "f16", 1, 32)},
    "fp8_weights_whole": {"b": scaled("e4m3", "f32", "all", "all"), "problem": "batched"},
    "fp8_rows": {"a": FP8_ROWS, "b": scaled("e4m3", "e8m0", 48, "all"), "problem": "batched"},
    "fp8_rows_by_blocks": {"a": FP8_ROWS, "b": scaled("e4m3", "f32", "all", 128), "gather": True},
    "e2m1_rows": {"a": scaled("e2m1", "f32", 1, "all"), "b": scaled("e2m1", "e4m3", 1, "all")},
    "w4a8_zeros": {"a": scaled("e4m3", "e8m0", 1, 32), "b": scaled("u4", "e8m0", 1, 32, zero=True)},
    "mxfp4_both": {"a": MXFP4, "b": MXFP4},
    "nvfp4_both": {"a": NVFP4, "b": NVFP4},
    "mxfp4_by_fp8": {"a": "e4m3", "b": MXFP4},
    "tiled_inter": {"a": tiled("bf16", "inter_warp"), "b": tiled("bf16", "ldmatrix")},
    "tiled_intra": {"a": tiled("e4m3", "intra_warp"), "b": tiled("e4m3", "inter_warp")},
    "tiled_ldmatrix": {"a": tiled("i8", "ldmatrix"), "b": tiled("i8", "intra_warp")},
    "tiled_a": {"a": tiled("f16", "intra_warp"), "b": "f16"},
    "tiled_both": {"a": tiled("bf16", "ldmatrix"), "b": tiled("bf16", "inter_warp")},
    "tiled_scaled": {"a": tiled("e4m3", "inter_warp"), "b": scaled("e4m3", "f32", 16, 64, transform="ldmatrix")},
    "packed_w4a16": {"b": packed(W4A16["b"]), **GATED},
    "packed_u4_f16": {"a": "f16", "b": packed(scaled("u4", "f16", 1, 32, zero=8)), "problem": "batched"},
    "packed_u4_f32_scales": {"b": packed(scaled("u4", "f32", 4, 48))},
    "packed_mxfp4": {"b": packed(MXFP4), **GATED, "problem": "ragged_m", "gather": True},
    "packed_nvfp4_f16": {"a": "f16", "b": packed(NVFP4), "layout": "tt"},
    "experts_blockwise": {**BLOCKWISE, "problem": "ragged_m", "scatter": True, "outputs": {"out": "bf16"}},
    "experts_mxfp4": {"b": MXFP4, "problem": "ragged_m", "outputs": {"out": "bf16"}},
    "gathered_blockwise": {**BLOCKWISE, **GATED, "problem": "ragged_m", "gather": True},
    "gathered_mxfp4": {"b": MXFP4, **GATED, "problem": "ragged_m", "gather": True},
    "gathered_mxfp8": {"a": MXFP8, "gather": True},
    "batched_blockwise": {**BLOCKWISE, "problem": "batched"},
    "batched_tiled": {"a": tiled("bf16", "intra_warp"), "problem": "batched"},
    "ragged_k_fp8": {"a": "e4m3", "layout": "tn", "problem": "ragged_k"},
    "ragged_k_blockwise": {**BLOCKWISE, "layout": "nt", "problem": "ragged_k"},
    "ragged_k_mxfp8": {"a": MXFP8, "layout": "tn", "problem": "ragged_k"},
    "tf32_tn": {"a": "tf32", "layout": "tn"},
    "gated_tf32": {"a": "tf32", **GATED, "problem": "ragged_m", "gather": True},
    "swizzled_mxfp8": {"a": swizzled(MXFP8), "problem": "batched", **TO_SWIZZLED},
    "swizzled_mxfp4": {"b": swizzled(MXFP4), "problem": "ragged_m", **TO_SWIZZLED},
    "gated_intra": {"a": tiled("i8", "inter_warp"), "b": tiled("i8", "intra_warp"), **GATED},
    "gated_fp8": {"a": "e4m3", **GATED},
    "gated_mxfp8": {"a": MXFP8, "b": "e5m2", **GATED},
    "gated_i8": {"a": "i8", **GATED},
    "gated_blockwise": {**BLOCKWISE, **GATED},
    "gated_w4a16": {**W4A16, **GATED},
    "gated_symmetric": {"b": SYMMETRIC, **GATED},
    "gated_w8a16": {"b": scaled("i8", "f32", 1, "all"), **GATED},
    "gated_w4a8": {"a": FP8_ROWS, "b": SYMMETRIC, **GATED},
    "gated_fp8_rows": {"a": FP8_ROWS, "b": FP8_ROWS, **GATED},
    "gated_nvfp4": {"a": NVFP4, "b": NVFP4, **GATED},
    "gated_tiled": {"a": "f16", "b": tiled("f16", "ldmatrix"), **GATED},
}


@functools.cache
def operand_recipes():
    return {name: inline(name=name, **keys) for name, keys in _KEYS.items()}
