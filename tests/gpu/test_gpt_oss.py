"""The mxfp4 recipes for experts give what `transformers` makes of the same checkpoint tensors."""

import pytest
import torch

from tests.support.machines import everywhere

transformers = pytest.importorskip("transformers")

EXPERTS, HIDDEN, INNER, TOKENS, TOP_K = 3, 96, 64, 7, 2


@everywhere
@torch.no_grad()
def test_a_layer_of_experts(machine):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors
    from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts

    torch.manual_seed(0)
    config = transformers.GptOssConfig(hidden_size=HIDDEN, intermediate_size=INNER, num_local_experts=EXPERTS)
    config._experts_implementation = "eager"
    stock, stored = GptOssExperts(config), {}
    for name, rows, depth in (("gate_up_proj", 2 * INNER, HIDDEN), ("down_proj", HIDDEN, INNER)):
        blocks = torch.randint(256, (EXPERTS, rows, depth // 32, 16), dtype=torch.uint8)
        scales = torch.randint(122, 126, blocks.shape[:-1], dtype=torch.uint8)
        bias = torch.randn(EXPERTS, rows).bfloat16()
        getattr(stock, name).copy_(convert_moe_packed_tensors(blocks, scales))
        getattr(stock, f"{name}_bias").copy_(bias)
        stored[name] = [each.to(machine.device) for each in (blocks.flatten(-2), bias, scales)]
    x = torch.randn(TOKENS, HIDDEN).bfloat16()
    shares, chosen = torch.rand(TOKENS, EXPERTS).topk(TOP_K)
    wanted = stock(x.float(), chosen, shares)

    x, shares, chosen = (each.to(machine.device) for each in (x, shares, chosen))
    experts, pairs = chosen.flatten().sort(stable=True)
    offsets = torch.searchsorted(experts, torch.arange(EXPERTS, device=x.device), right=True, out_int32=True)
    weight, bias, scales = stored["gate_up_proj"]
    hidden = machine.kernel("moe_up_mxfp4")(x, weight, bias, b_scale=scales, offsets=offsets, gather=pairs // TOP_K)
    weight, bias, scales = stored["down_proj"]
    down = machine.kernel("moe_down_mxfp4")
    rows = down(hidden, weight, bias, shares.flatten()[pairs], b_scale=scales, offsets=offsets, scatter=pairs)
    result = rows.float().unflatten(0, chosen.shape).sum(1).cpu()
    assert (result - wanted).norm() < 2**-8 * wanted.norm()  # two roundings to bf16
