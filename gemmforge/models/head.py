"""A language model's `forward`: the stock one, with the head and its loss in our kernels."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .refusals import Part, require_bfloat16, require_unchanged

HEAD: tuple[Part, ...] = ((("lm_head",), nn.Linear, False),)


def head_forward(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)  # `generate` and `Trainer` read its signature
    def forward(self: Any, *args: Any, return_dict: bool | None = None, **kwargs: Any) -> Any:
        if not hasattr(self, "_stock"):  # unpatched since, but a wrapper such as `Trainer`'s autocast still holds this
            return stock(self, *args, return_dict=return_dict, **kwargs)
        require_unchanged(self, HEAD, "")
        require_bfloat16(self.lm_head.weight)
        model = _WithoutHead(self)
        output = stock(model, *args, return_dict=True, **kwargs)
        logits = model.project(output.logits) if output.loss is None else model.logits
        output = type(output)(**{**dict(output.items()), "logits": logits})
        return output if (self.config.return_dict if return_dict is None else return_dict) else output.to_tuple()

    return forward


class _WithoutHead:
    """Stands for the model in its own `forward`, whose "logits" are then the hidden states that the head would take."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.logits: Tensor | None = None  # if the loss has made them

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def lm_head(self, hidden: Tensor) -> Tensor:
        return hidden.contiguous()

    def project(self, hidden: Tensor) -> Tensor:
        return self._model._kernels.projection(hidden, self._model.lm_head.weight)

    def loss_function(self, logits: Tensor, labels: Tensor, vocab_size: int, **kwargs: Any) -> Tensor:
        hidden, loss_function = logits, self._model.loss_function
        if loss_function is self._model._stock_loss:
            return self._cross_entropy(hidden, labels, **kwargs)
        self.logits = self.project(hidden)
        return loss_function(self.logits, labels, vocab_size, **kwargs)

    def _cross_entropy(
        self,
        hidden: Tensor,
        labels: Tensor,
        num_items_in_batch: Tensor | int | None = None,
        ignore_index: int = -100,
        shift_labels: Tensor | None = None,
        **_: Any,
    ) -> Tensor:
        kernels, weight = self._model._kernels, self._model.lm_head.weight
        target = F.pad(labels, (0, 1), value=ignore_index)[..., 1:] if shift_labels is None else shift_labels
        target = target.to(hidden.device).reshape(hidden.shape[:-1]).long()
        if self._model.training and torch.is_grad_enabled():
            total = kernels.training.linear_cross_entropy(hidden, weight, target, ignore_index, "sum")
        else:
            counted = target != ignore_index
            self.logits, losses = kernels.logits_and_loss(hidden, weight, torch.where(counted, target, -1))
            total = torch.where(counted & ((target < 0) | (target >= weight.shape[0])), torch.nan, losses).sum()
        count = (target != ignore_index).sum() if num_items_in_batch is None else num_items_in_batch
        return total / (count.to(total.device) if isinstance(count, Tensor) else count)
