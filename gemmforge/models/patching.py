"""Gives a model's modules subclasses with our `forward`, and takes them away again.

A subclass keeps the stock name, which checkpoints and FSDP's policies go by. Unlike a method set on the instance, it is
checkpointed by every version of `transformers`, and can be copied and pickled.
"""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

import torch

from .architectures import ARCHITECTURES
from .head import head_forward
from .layer import layer_forward, norm_forward
from .refusals import is_replaced
from .survey import Survey, modeling_of, stock_class, survey


def patch(model: Any, kernels: ModuleType) -> None:
    found = survey(model, kernels)
    modules = [*found.layers, found.norm, *[model] * found.has_head]
    classes = [_fused_class(kernels.__name__, stock_class(module)) for module in modules]
    for layer, parts in found.layers.items():
        vars(layer)["_fused_parts"] = parts
    for module, kind in zip(modules, classes, strict=True):
        module.__class__ = kind
    print(f"{kernels.__name__}: {_summary(model, found)}", file=sys.stderr)


def unpatch(model: Any) -> None:
    modules = {name: module for name, module in model.named_modules() if hasattr(type(module), "_stock")}
    for name, module in modules.items():
        if stock_class(module) is type(module):
            raise ValueError(f"{name or 'The model'} has become a {type(module).__name__}, so its patch has to stay.")
        if "forward" in vars(module) and not hasattr(module, "lm_head"):
            raise ValueError(f"Other code has wrapped the patched `forward` of {name}. Undo that first.")
    for module in modules.values():
        vars(module).pop("_fused_parts", None)
        module.__class__ = stock_class(module)


@functools.cache
def _fused_class(package: str, stock: Any) -> type:
    model_type = stock.__module__.split(".")[-2]
    members = {
        "__module__": stock.__module__,
        "__doc__": stock.__doc__,
        "__reduce_ex__": _reduce,
        "_stock": stock,
        "_kernels": importlib.import_module(package),
        "_modeling": modeling_of(model_type),
        "_architecture": ARCHITECTURES[model_type],
    }
    if stock.__name__.endswith("ForCausalLM"):
        loss = importlib.import_module("transformers.loss.loss_utils").ForCausalLMLoss
        members |= {
            "forward": head_forward(stock.forward),
            "_stock_loss": None if is_replaced(loss) else staticmethod(loss),
        }
    else:
        members["forward"] = layer_forward if stock.__name__.endswith("DecoderLayer") else norm_forward
    return type(stock.__name__, (stock,), members)


def _reduce(self: Any, protocol: int) -> tuple[Any, ...]:
    return _new, (self._kernels.__name__, self._stock), self.__getstate__()


def _new(package: str, stock: type) -> Any:
    return object.__new__(_fused_class(package, stock))


def _summary(model: Any, found: Survey) -> str:
    sparse = sum(hasattr(layer.mlp, "experts") for layer in found.layers)
    blocks = ["MLPs"] * (sparse < len(found.layers)) + ["experts"] * bool(sparse)
    fused = f"norms, QKV with RoPE, output projections and {' and '.join(blocks)} of {len(found.layers)} layers"
    fused += ", and the head with its loss" * found.has_head
    left = ["embeddings", "attention", *["routing"] * bool(sparse)]
    left += ["the head"] * (not found.has_head and model is not model.base_model)
    autocast = any(weight.dtype == torch.float32 for weight in model.parameters())
    return f"fused {type(model).__name__}'s {fused}. Left to transformers: {', '.join(left)}." + (
        " It has float32 weights, so call it under bfloat16 autocast." * autocast
    )
