import torch
from torch import Tensor

from .. import expert_mlp as chain


def expert_mlp(x: Tensor, gate_up: Tensor, down: Tensor, router_weights: Tensor, experts: Tensor) -> Tensor:
    """The sum of each token's experts' gated MLPs, with gradients, the router's too. It never waits for the GPU.

    x is [..., K], gate_up [E, 2*H, K], down [E, N, H] and the result [..., N], all bfloat16. router_weights and experts
    are [..., top_k], as `topk` gives them. An expert outside 0 to E - 1, such as one on another rank, adds nothing.
    """
    if x.shape[:-1] != experts.shape[:-1] or experts.shape != router_weights.shape:
        shapes = ", ".join([str(list(each.shape)) for each in (x, router_weights, experts)])
        raise ValueError(f"expert_mlp: x, router_weights and experts must have the same tokens, but are {shapes}")
    count, absent = gate_up.shape[0], (experts < 0) | (experts >= gate_up.shape[0])
    # One row for each pair of a token and an expert, sorted by expert.
    owners, pairs = torch.where(absent, count, experts).flatten().sort(stable=True)
    offsets = torch.searchsorted(owners, torch.arange(count, device=x.device), right=True, out_int32=True)
    weights = router_weights.flatten().float().gather(0, pairs)
    rows = chain(x.unsqueeze(0).flatten(0, -2), gate_up, down, weights, offsets, pairs // experts.shape[-1], pairs)
    rows = rows.view(*experts.shape, down.shape[1]).masked_fill_(absent.unsqueeze(-1), 0)
    return rows.sum(-2, dtype=rows.dtype)
