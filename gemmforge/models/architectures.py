"""The architectures that are served, and the functions that a wheel needs for them."""

from dataclasses import dataclass
from typing import Literal

OLDEST_TESTED, NEWEST_TESTED = (5, 17), (5, 27)  # of transformers
TESTED = "transformers {}.{} to {}.{}".format(*OLDEST_TESTED, *NEWEST_TESTED)


@dataclass(frozen=True)
class Architecture:
    prefix: str  # of its classes' names
    qkv: Literal["", "bias", "norm"] = ""  # what Q, K and V have beside their weights
    window: Literal["", "config", "attention"] = ""  # which of them holds `sliding_window`

    def pre_attention(self, head: int) -> str:
        return f"{PRE_ATTENTION}{self.qkv}_{head}" if self.qkv else f"{PRE_ATTENTION}{head}"


# By `model_type`.
ARCHITECTURES = {
    "llama": Architecture("Llama"),
    "mistral": Architecture("Mistral", window="config"),
    "qwen2": Architecture("Qwen2", qkv="bias", window="attention"),
    "qwen3": Architecture("Qwen3", qkv="norm", window="attention"),
    "qwen3_moe": Architecture("Qwen3Moe", qkv="norm", window="attention"),
}

WIDE = "_f32"  # ends the name of a chain for a float32 residual stream
FOR_DENSE, FOR_EXPERTS = ("post_attention",), ("pre_experts", "projection", "training.expert_mlp")
FOR_HEAD = ("projection", "logits_and_loss", "training.linear_cross_entropy")
PRE_ATTENTION, FINAL_NORM = "pre_attention_", "rms_norm"


def is_for_models(name: str) -> bool:
    """Whether some model calls this function."""
    names = (*FOR_DENSE, *FOR_EXPERTS, *FOR_HEAD, FINAL_NORM)
    return name.startswith(PRE_ATTENTION) or name.removesuffix(WIDE) in names
