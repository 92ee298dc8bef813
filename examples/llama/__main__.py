"""Llama with fused MLPs beside the stock model: Llama-3-8B's widths, a few layers, random weights.

gemmforge wheel --name llama_kernels --only 'swiglu*' --only 'matmul_*_bf16'
pip install transformers out/wheels/llama_kernels-*.whl
python -m examples.llama
"""

import argparse
import copy
import importlib
import sys
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

from . import speed
from .accuracy import Comparison, compare
from .fused import fuse

LLAMA_3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
}
# Batch and length. A length of 1 is decode.
BLOCK_SIZES = ((1, 2048), (1, 4096), (1, 8192), (1, 1), (16, 1), (64, 1))
MODEL_SIZES = ((1, 4096), (16, 1))
PARTS = ("eager", "compiled", "block", "model")


def make_models(config: LlamaConfig, kernels: ModuleType, device: str) -> tuple[LlamaForCausalLM, LlamaForCausalLM]:
    """The stock model, and ours with the same weights."""
    torch.manual_seed(0)
    with torch.device(device):
        stock = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    return stock, fuse(copy.deepcopy(stock), kernels)


def print_accuracy(title: str, comparisons: Sequence[Comparison]) -> None:
    logits, gradients = comparisons[:2], comparisons[2:]
    worst = max(gradients, key=lambda each: each.ours.rms / each.stock.rms)
    print(f"\n{title}: errors against float32, as rms (largest). Of {len(gradients)} gradients, the worst is shown.")
    for each in dict.fromkeys([*logits, worst, *(each for each in gradients if not each.holds)]):
        stock, ours = (f"{error.rms:.4f} ({error.largest:.3f})" for error in (each.stock, each.ours))
        print(f"{'ok' if each.holds else 'FAILED':8}stock {stock}   ours {ours}   {each.name}", flush=True)


def print_times(title: str, make: Callable[..., speed.Calls], sizes: Sequence[tuple[int, int]], seconds: float) -> None:
    columns = ("stock", "stock compiled", "ours", "ours compiled")
    print(f"\n{title + ', µs':24}{''.join(f'{name:>16}' for name in columns)}   speed-up over stock compiled")
    for batch, length in sizes:
        with torch.no_grad():
            times = speed.race(make(batch, length), seconds)
        label = f"prefill, {batch * length} tokens" if length > 1 else f"decode, batch {batch}"
        gains = ", ".join(f"{times['stock compiled'] / times[name]:.3f}" for name in columns[2:])
        print(f"{label:24}{''.join(f'{times[name]:16.1f}' for name in columns)}   {gains}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m examples.llama", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kernels", default="llama_kernels", metavar="NAME", help="the installed wheel")
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=3.0, help="of timing, for each size")
    parser.add_argument(
        "--part", choices=PARTS, action="append", help="only the accuracy of one mode, or only one table of times"
    )
    options = parser.parse_args()
    parts = options.part or PARTS
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    try:
        kernels = importlib.import_module(options.kernels)
    except ModuleNotFoundError as error:
        parser.error(f"{error}. Build and install the wheel as --help says.")

    warnings.filterwarnings("ignore", "TensorFloat32")  # the float32 model is the reference, so it stays exact
    stock, ours = make_models(LlamaConfig(**LLAMA_3_8B, num_hidden_layers=options.layers), kernels, "cuda")
    print(f"{options.layers} layers on {torch.cuda.get_device_name()}, torch {torch.__version__}")
    tokens, holds = torch.randint(stock.config.vocab_size, (2, 300), device="cuda"), True
    for part, backend in {"eager": None, "compiled": "inductor"}.items():
        if part in parts:
            comparisons = compare(stock, ours, tokens, backend)
            print_accuracy(f"Ours, {part}", comparisons)
            holds &= all(each.holds for each in comparisons)
    if "block" in parts:
        print_times("MLP block", lambda *size: speed.block_calls(stock, ours, *size), BLOCK_SIZES, options.seconds)
    if "model" in parts:
        print_times("Whole model", lambda *size: speed.model_calls(stock, ours, *size), MODEL_SIZES, options.seconds)
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
