"""PyTorch baselines for recipes that a PyTorch user would not write the way the epilogue does."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor


def lm_head(product: Callable[[None], Tensor], inputs: Sequence[Any], experts: None, device: Any) -> tuple[Tensor, ...]:
    logits, (target,) = product(None), inputs
    picked = logits.gather(1, target.clamp(0, logits.shape[1] - 1)[:, None])  # cheaper than a masked sum
    return logits.float().unflatten(1, (-1, 128)).logsumexp(-1), picked.float()


EPILOGUES = {"lm_head": lm_head}
