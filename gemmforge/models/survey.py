"""Looks over a model before anything is changed: what can be fused, or why nothing can."""

import functools
import importlib
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
from torch import nn

from .activation import computes, gated_recipe
from .architectures import (
    ARCHITECTURES,
    FINAL_NORM,
    FOR_DENSE,
    FOR_EXPERTS,
    FOR_HEAD,
    NEWEST_TESTED,
    OLDEST_TESTED,
    PRE_ATTENTION,
    TESTED,
    WIDE,
    Architecture,
)
from .head import HEAD
from .refusals import Part, UnservedError, change_in, is_replaced

_HEADS = ("ForCausalLM", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering")
_OWN_PROJECT = "`gemmforge new FOLDER --models` starts a project with the recipes."


@dataclass(frozen=True)
class Survey:
    architecture: Architecture
    layers: dict[Any, tuple[Part, ...]]  # each with the parts that its kernels stand for
    norm: nn.Module
    has_head: bool  # a language model's

    @property
    def stream(self) -> str:
        """What ends the names of its chains."""
        return WIDE * any(weight.dtype == torch.float32 for weight in self.norm.parameters())


def stock_class(module: nn.Module) -> type:
    return vars(type(module)).get("_stock", type(module))


def modeling_of(model_type: str) -> ModuleType:
    return importlib.import_module(f"transformers.models.{model_type}.modeling_{model_type}")


def survey(model: Any, kernels: ModuleType) -> Survey:
    """Raises UnservedError."""
    architecture = _architecture_of(model)
    modeling = modeling_of(model.config.model_type)

    def stock(suffix: str) -> type:
        return getattr(modeling, architecture.prefix + suffix)

    base = model.base_model
    _require_class(model, "it", *map(stock, ("Model", *_HEADS)))
    _require_class(base, "its base model", stock("Model"))
    _require_class(base.rotary_emb, "rotary_emb", stock("RotaryEmbedding"))
    has_head = stock_class(model) is stock("ForCausalLM")
    layers = {}
    for index, layer in enumerate(base.layers):
        _require_patchable(layer, f"layers.{index}", stock("DecoderLayer"))
        layers[layer] = _parts_of(layer, architecture, stock)
        _require_stock(layer, layers[layer], f"layers.{index}.")
    _require_patchable(base.norm, "norm", stock("RMSNorm"))
    if has_head:
        _require_patchable(model, "it", stock("ForCausalLM"))
        _require_stock(model, HEAD, "")

    kinds = {kind for parts in layers.values() for path, kind, _ in parts if path[-1] != "act_fn"}
    _require_stock_code(modeling, [*kinds, stock("DecoderLayer"), *[stock("ForCausalLM")] * has_head])
    found = Survey(architecture, layers, base.norm, has_head)
    _require_weights(base, model.lm_head if has_head else base.norm)
    _require_functions(found, kernels)
    _require_activations(found, kernels)
    return found


def _architecture_of(model: Any) -> Architecture:
    transformers = importlib.import_module("transformers")
    version = tuple(map(int, re.findall(r"\d+", transformers.__version__)[:2]))
    if not OLDEST_TESTED <= version < (NEWEST_TESTED[0] + 1,):
        raise UnservedError(f"transformers is {transformers.__version__}", f"They were tested with {TESTED}.")
    if version > NEWEST_TESTED:
        warnings.warn(f"models.patch was tested with {TESTED}, not {transformers.__version__}.", stacklevel=5)
    if not isinstance(model, transformers.PreTrainedModel):
        way_round = "Merge any adapters first, and compile or wrap the model afterwards."
        raise UnservedError(f"it is a {type(model).__name__}, and not one of transformers' own", way_round)
    if model.config.model_type not in ARCHITECTURES:
        raise UnservedError(f"its type is {model.config.model_type}", f"They serve {', '.join(ARCHITECTURES)}.")
    return ARCHITECTURES[model.config.model_type]


def _parts_of(layer: Any, architecture: Architecture, stock: Any) -> tuple[Part, ...]:
    """A module comes before those inside it."""
    kinds = dict.fromkeys(("input_layernorm", "post_attention_layernorm"), stock("RMSNorm"))
    kinds["self_attn"] = stock("Attention")
    kinds |= {f"self_attn.{name}_proj": nn.Linear for name in "qkvo"}
    kinds |= {f"self_attn.{name}_norm": stock("RMSNorm") for name in "qk" if architecture.qkv == "norm"}
    if type(layer.mlp).__name__ == f"{architecture.prefix}SparseMoeBlock":
        kinds |= {"mlp": stock("SparseMoeBlock"), "mlp.gate": stock("TopKRouter"), "mlp.experts": stock("Experts")}
    else:
        kinds |= {"mlp": stock("MLP"), **{f"mlp.{name}_proj": nn.Linear for name in ("gate", "up", "down")}}
    kinds |= {name: type(each) for name, each in layer.named_modules() if name.endswith(".act_fn")}
    biased = [f"self_attn.{name}_proj" for name in "qkv" if architecture.qkv == "bias"]
    return tuple((tuple(path.split(".")), kind, path in biased) for path, kind in kinds.items())


def _require_class(module: nn.Module, name: str, *kinds: type) -> None:
    kind = stock_class(module)
    if kind not in kinds or not kind.__module__.startswith("transformers."):
        why = f"{name} is a {kind.__module__}.{kind.__name__}, and not transformers' own"
        raise UnservedError(why, "Patch a stock model, or the base model in yours, and shard it afterwards.")


def _require_patchable(module: nn.Module, name: str, kind: type) -> None:
    _require_class(module, name, kind)
    if "forward" in vars(module):
        why = f"{name} has a `forward` of its own, as from a `device_map` or another library's patch"
        raise UnservedError(why, "Load the model onto one device, and patch it first.")


def _require_stock(owner: nn.Module, parts: tuple[Part, ...], name: str) -> None:
    if why := change_in(owner, parts, name):
        raise UnservedError(why, "They serve stock layers, with hooks only on whole layers. Merge adapters first.")


def _require_stock_code(modeling: ModuleType, kinds: Iterable[Any]) -> None:
    functions = {f"{kind.__name__}.forward": kind.forward for kind in kinds}
    functions |= {name: getattr(modeling, name) for name in ("apply_rotary_pos_emb", "rotate_half")}
    if replaced := sorted(name for name, function in functions.items() if is_replaced(function)):
        raise UnservedError(f"other code has replaced transformers' {', '.join(replaced)}", "Leave that patch out.")


def _require_weights(*modules: nn.Module) -> None:
    for name, weight in (pair for module in modules for pair in module.named_parameters()):
        if type(weight) is not nn.Parameter or weight.dtype not in (torch.bfloat16, torch.float32):
            way_round = "They take bfloat16 parameters, or float32 ones under autocast."
            raise UnservedError(f"{name} is a {type(weight).__name__} of {weight.dtype}", way_round)
        if ".act_fn." in name:
            raise UnservedError(f"its activation has the parameter {name}", "They serve activations with none.")


def _require_functions(found: Survey, kernels: ModuleType) -> None:
    heads = [layer.self_attn.head_dim for layer in found.layers]
    of_stream = [*map(found.architecture.pre_attention, heads), FINAL_NORM]
    others = list(FOR_HEAD * found.has_head)
    for layer in found.layers:
        first, *rest = FOR_EXPERTS if hasattr(layer.mlp, "experts") else FOR_DENSE
        of_stream, others = [*of_stream, first], others + rest
    held = {*vars(kernels), *(f"training.{name}" for name in dir(getattr(kernels, "training", None)))}
    wanted = dict.fromkeys([*(name + found.stream for name in of_stream), *others])
    if missing := [name for name in wanted if name not in held]:
        size = f", for heads of size {heads[0]}" if missing[-1].startswith(PRE_ATTENTION) else ""
        raise UnservedError(f"the wheel lacks {', '.join(missing)}{size}", _OWN_PROJECT)


def _require_activations(found: Survey, kernels: ModuleType) -> None:
    recipe_of = functools.cache(functools.partial(gated_recipe, kernels))
    for mlp in (layer.mlp for layer in found.layers):
        sparse = hasattr(mlp, "experts")
        chain, activation = ("expert_mlp", mlp.experts.act_fn) if sparse else (FOR_DENSE[0] + found.stream, mlp.act_fn)
        recipe = recipe_of(chain)
        if not (recipe and computes(recipe, activation)):
            why = f"its activation, {activation}, is not that of the wheel's {recipe.name if recipe else chain}"
            raise UnservedError(why, f"Give both the same: {_OWN_PROJECT}")
