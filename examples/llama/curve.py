"""Trains a model, to compare loss curves."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

STEPS = 200
WINDOW = 20  # steps whose losses are averaged
_RATE, _WARM_UP = 2e-4, 20


def batches(batch: int, length: int, device: str) -> Tensor:
    """[STEPS, batch, length] bytes of PyTorch's own Python source, which is text that every machine here has."""
    files = sorted((Path(torch.__file__).parent / "nn").rglob("*.py"))
    text = torch.frombuffer(bytearray(b"".join(file.read_bytes() for file in files)), dtype=torch.uint8)
    starts = torch.randint(len(text) - length, (STEPS, batch, 1), generator=torch.Generator().manual_seed(0))
    return text[starts + torch.arange(length)].to(device, torch.int64)


def losses(model: Any, data: Sequence[Tensor] | Tensor, autocast: bool = False) -> Tensor:
    """Each step's loss, as AdamW trains a copy. With `autocast`, the copy's weights are float32."""
    model = copy.deepcopy(model).train()
    model = model.float() if autocast else model
    optimiser = torch.optim.AdamW(model.parameters(), _RATE, betas=(0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1 / _WARM_UP, total_iters=_WARM_UP)
    found = []
    for tokens in data:
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=autocast):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        found.append(loss.detach())
    return torch.stack(found)
