"""What autograd and tracers need of every function. With no `backward`, asking for a gradient must raise."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
import torch.compiler.config
from torch.autograd import forward_ad

# Stands in for one input's gradient: (the function's name, an output's gradient, the input's shape and dtype).
Refusal = Callable[[str, torch.Tensor, Sequence[int], torch.dtype], torch.Tensor]


def refuse_backward(name: str, *_: Any) -> NoReturn:
    raise RuntimeError(
        f"{name} has no backward, so autograd cannot give its gradient. To train, add `backward: save` to its recipe "
        "or chain, or use a function of the wheel's `training` module. For inference, call it under torch.no_grad()."
    )


def is_traced() -> bool:
    """Whether a dispatch mode sees the calls, as under `torch.compile` once Dynamo has finished."""
    return bool(torch._C._len_torch_dispatch_stack())


def tag_compile_caches(name: str, contract: object) -> None:
    """torch.compile's disk cache knows an operator only by name.

    After a wheel is rebuilt with another output dtype, cached code would read the new output as the old one. Tracing
    calls an operator before the cache lookup, and on the thread whose config that lookup reads.
    """
    config = torch.compiler.config
    tag = f"+{name}:{hashlib.sha256(repr(contract).encode()).hexdigest()[:12]}"
    if tag not in config.cache_key_tag:
        config.cache_key_tag += tag


def tensors_among(values: Sequence[Any]) -> list[torch.Tensor]:
    return [value for value in values if isinstance(value, torch.Tensor)]


def needs_gradient(name: str, tensors: Sequence[torch.Tensor], has_out: bool) -> bool:
    """Whether autograd must record the call. Raises for forward mode and for `out=`, which it cannot record."""
    if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise RuntimeError(f"{name} does not support forward-mode automatic differentiation")
    needed = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    if needed and has_out:
        raise RuntimeError(
            f"{name}: `out=` does not support automatic differentiation, but one of the tensors requires grad. "
            "Call it under torch.no_grad()."
        )
    return needed


class NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, name: str, refuse: Refusal, compute: Callable[[], Any], *tensors: torch.Tensor) -> Any:
        ctx.name, ctx.refuse = name, refuse
        ctx.inputs = [(tensor.shape, tensor.dtype) for tensor in tensors]
        return compute()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        # Each refusal takes a real gradient as an input, so that torch.compile cannot move it into the forward pass.
        gradient = next((entry for entry in gradients if entry.is_floating_point()), gradients[0])
        wanted = zip(ctx.needs_input_grad[3:], ctx.inputs, strict=True)
        return (None, None, None, *(ctx.refuse(ctx.name, gradient, *like) if need else None for need, like in wanted))
