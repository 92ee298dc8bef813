"""A mixture-of-experts layer in two kernels, checked against a plain PyTorch loop.

python examples/moe_layer.py              # on the GPU, at the widths of Qwen3-30B-A3B
python examples/moe_layer.py --simulate   # small, on the CPU
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

import gemmforge
from gemmforge.paths import RECIPES


@dataclass
class Weights:
    router: Tensor  # [experts, width]
    gate_up: Tensor  # [experts, 2 * hidden, width]: each expert's gate rows, then its up rows
    down: Tensor  # [experts, width, hidden]
    top_k: int

    @staticmethod
    def random(experts: int, width: int, hidden: int, top_k: int, device: torch.device | str) -> "Weights":
        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, dtype=torch.bfloat16, device=device) / shape[-1] ** 0.5

        return Weights(
            normal(experts, width), normal(experts, 2 * hidden, width), normal(experts, width, hidden), top_k
        )


def route(x: Tensor, weights: Weights) -> tuple[Tensor, Tensor]:
    """Each token's router weights, and the experts that they are for: both [tokens, top_k]."""
    scores, chosen = F.linear(x, weights.router).float().topk(weights.top_k)
    return scores.softmax(-1), chosen


def fused_layer(x: Tensor, weights: Weights, moe_up: Callable[..., Tensor], moe_down: Callable[..., Tensor]) -> Tensor:
    """Nothing here waits for the device, so a CUDA graph can hold all of it."""
    shares, chosen = route(x, weights)
    # One row for each pair of a token and an expert, sorted by expert.
    experts, pairs = chosen.flatten().sort(stable=True)
    every_expert = torch.arange(len(weights.router), device=x.device)
    offsets = torch.searchsorted(experts, every_expert, right=True, out_int32=True)
    hidden = moe_up(x, weights.gate_up, offsets=offsets, gather=pairs // weights.top_k)
    rows = moe_down(hidden, weights.down, shares.flatten()[pairs], offsets=offsets, scatter=pairs)
    return rows.unflatten(0, chosen.shape).sum(1)


def plain_layer(x: Tensor, weights: Weights) -> Tensor:
    shares, chosen = route(x, weights)
    result = torch.zeros_like(x, dtype=torch.float32)
    for expert, (gate_up, down) in enumerate(zip(weights.gate_up, weights.down, strict=True)):
        tokens, places = torch.where(chosen == expert)
        gate, up = F.linear(x[tokens].float(), gate_up.float()).chunk(2, -1)
        result[tokens] += F.linear(F.silu(gate) * up, down.float()) * shares[tokens, places, None]
    return result


def assert_close(result: Tensor, wanted: Tensor) -> None:
    """Each element, to within the three roundings to bf16 on its way."""
    torch.testing.assert_close(result.float(), wanted, rtol=2**-7, atol=0.03 * wanted.std().item())


def main() -> None:
    parser = argparse.ArgumentParser(description="Check a fused MoE layer against a plain PyTorch loop.")
    parser.add_argument("--simulate", action="store_true", help="run a small layer on the CPU simulator")
    simulate = parser.parse_args().simulate
    open_kernel = gemmforge.simulate if simulate else gemmforge.load
    device, tokens, sizes = ("cpu", 24, (6, 64, 32, 2)) if simulate else ("cuda", 4096, (128, 2048, 768, 8))

    torch.manual_seed(0)
    weights = Weights.random(*sizes, device)
    x = torch.randn(tokens, sizes[1], dtype=torch.bfloat16, device=device)
    result = fused_layer(x, weights, open_kernel(RECIPES / "moe_up.yaml"), open_kernel(RECIPES / "moe_down.yaml"))
    wanted = plain_layer(x, weights)
    assert_close(result, wanted)
    print(f"{tokens} tokens over {sizes[0]} experts agree; the largest error is {(result - wanted).abs().max():.2g}")


if __name__ == "__main__":
    main()
