"""What the kernels would bypass. Hooks and adapters may come after `patch`, so every call looks for them again."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as torch_module

# These only record: what `output_attentions` and the like ask for, and which module `FlopCounterMode` is in.
_OBSERVERS = ("transformers.utils.output_capturing", "torch.utils.module_tracker")

Part = tuple[tuple[str, ...], type, bool]  # a submodule's path, its class, and whether it has a bias


class UnservedError(ValueError):
    def __init__(self, why: str, way_round: str) -> None:
        super().__init__(why, way_round)

    def __str__(self) -> str:
        return f"The fused kernels cannot serve this model: {self.args[0]}. {self.args[1]}"


def require_unchanged(owner: Any, parts: Sequence[Part], owner_name: str) -> None:
    if why := change_in(owner, parts, owner_name):
        raise UnservedError(why, "Undo that, or call `models.unpatch(model)`.")


def change_in(owner: Any, parts: Sequence[Part], owner_name: str) -> str:
    """How one of the parts, which are never called, would now do more than its stock class does."""
    everywhere = (torch_module._global_forward_pre_hooks, torch_module._global_forward_hooks)
    if _acts(*everywhere, torch_module._global_backward_pre_hooks, torch_module._global_backward_hooks):
        return "a hook is registered for all modules, and most would never be called"
    for path, kind, has_bias in parts:
        part = owner
        for name in path:
            part = part._modules.get(name)
        if why := _change_of(part, kind, has_bias):
            return f"{owner_name}{'.'.join(path)} {why}"
    return ""


def _change_of(part: Any, kind: Any, has_bias: bool) -> str:
    if type(part) is not kind:
        found = f"{type(part).__module__}.{type(part).__name__}"
        return f"is a {found} and not a {kind.__name__}, as with an adapter, quantisation or sharding"
    if _acts(part._forward_pre_hooks, part._forward_hooks, part._backward_pre_hooks, part._backward_hooks):
        return "has a hook, which would never run"
    if "forward" in part.__dict__:
        return "has a `forward` of its own, as from a `device_map` or another library's patch"
    if kind is nn.Linear and (part.bias is not None) != has_bias:
        return "has no bias" if has_bias else "has a bias"
    return ""


def _acts(*tables: Any) -> bool:
    for hooks in tables:
        if hooks and any(getattr(hook, "__module__", "") not in _OBSERVERS for hook in hooks.values()):
            return True
    return False


def is_replaced(function: Any) -> bool:
    """Whether other code stands where `transformers` or PyTorch had a function, or wraps it."""
    if isinstance(function, nn.Module):  # as `kernels` holds a function that it may replace
        return "forward" in vars(function)

    def is_foreign(each: Any) -> bool:
        home = getattr(each, "__globals__", {}).get("__name__", "")
        return home.partition(".")[0] not in ("transformers", "kernels", "torch")

    return is_foreign(inspect.unwrap(function, stop=is_foreign))


def require_bfloat16(weight: torch.Tensor) -> None:
    device = weight.device.type
    dtype = torch.get_autocast_dtype(device) if device != "meta" and torch.is_autocast_enabled(device) else weight.dtype
    if dtype != torch.bfloat16:
        way_round = "Load it with `dtype=torch.bfloat16`, or call it under `torch.autocast(..., dtype=torch.bfloat16)`."
        raise UnservedError(f"it would multiply in {dtype}", way_round)
