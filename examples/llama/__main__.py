"""A patched model beside the stock one: a public model's widths, a few layers, random weights.

gemmforge new llama_kernels --models
gemmforge wheel llama_kernels/recipes --name llama_kernels
pip install transformers out/wheels/llama_kernels-*.whl
python -m examples.llama
"""

import argparse
import importlib
import sys
import warnings
from collections.abc import Sequence

import torch

from . import curve, speed
from .accuracy import Comparison, compare
from .contenders import WIDTHS, config_of, make_models

TOKENS = (4, 2048)  # batch and length
BATCHES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
PARTS = ("eager", "compiled", "training", "prefill", "decode", "curve")
MOST_APART = 0.03  # relative, between two curves' mean losses over a window


def print_accuracy(title: str, comparisons: Sequence[Comparison]) -> None:
    logits, gradients = comparisons[:2], comparisons[2:]
    worst = max(gradients, key=lambda each: each.ours.rms / each.stock.rms)
    print(f"\n{title}: errors against float32, as rms (largest). Of {len(gradients)} gradients, the worst is shown.")
    for each in dict.fromkeys([*logits, worst, *(each for each in gradients if not each.holds)]):
        stock, ours = (f"{error.rms:.4f} ({error.largest:.3f})" for error in (each.stock, each.ours))
        print(f"{'ok' if each.holds else 'FAILED':8}stock {stock}   ours {ours}   {each.name}", flush=True)


def print_times(label: str, calls: speed.Calls, seconds: float, memory: bool = False) -> None:
    times = speed.race(calls, seconds)
    print(f"\n{label}: µs, and speed-up over the compiled stock model")
    for name, time in times.items():
        peak = f"{speed.peak_mib(calls[name]):9.0f} MiB" if memory else ""
        print(f"  {name:16}{time:11.1f}{times['stock compiled'] / time:8.3f}{peak}", flush=True)


def print_curves(models: speed.Models, autocast: bool) -> bool:
    data = curve.batches(4, 512, str(models["stock"].device))
    stock, ours = (
        curve.losses(models[name], data, autocast).view(-1, curve.WINDOW).mean(1) for name in ("stock", "ours")
    )
    apart = (ours / stock - 1).abs().max().item()
    print(f"\nMean loss of each {curve.WINDOW} steps, {'under autocast' if autocast else 'in bfloat16'}")
    for name, losses in {"stock": stock, "ours": ours}.items():
        print(f"  {name:6}{''.join(f'{loss:8.4f}' for loss in losses.tolist())}")
    print(f"{'ok' if apart <= MOST_APART else 'FAILED':8}at most {apart:.2%} apart", flush=True)
    return apart <= MOST_APART


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m examples.llama", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kernels", default="llama_kernels", metavar="NAME", help="the installed wheel")
    parser.add_argument("--widths", choices=WIDTHS, default="llama-8b")
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--head", action="store_true", help="time the model with its head")
    parser.add_argument("--batch", type=int, action="append", help="only these sizes of decode")
    parser.add_argument("--seconds", type=float, default=3.0, help="of timing, for each size")
    parser.add_argument("--part", choices=PARTS, action="append", help="only these; the first two check accuracy")
    options = parser.parse_args()
    parts, head, seconds = options.part or PARTS, options.head, options.seconds
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    try:
        kernels = importlib.import_module(options.kernels)
    except ModuleNotFoundError as error:
        parser.error(f"{error}. Build and install the wheel as --help says.")
    if not hasattr(kernels, "models"):
        parser.error(f"{options.kernels} has no `models`. Build the wheel as --help says.")

    warnings.filterwarnings("ignore", "TensorFloat32")  # the float32 model is the reference, so it stays exact
    models = make_models(config_of(options.widths, options.layers), kernels, "cuda")
    print(f"{options.layers} layers of {options.widths} on {torch.cuda.get_device_name()}, torch {torch.__version__}")
    tokens, holds = torch.randint(models["stock"].config.vocab_size, (2, 300), device="cuda"), True
    for part, backend in {"eager": None, "compiled": "inductor"}.items():
        if part in parts:
            comparisons = compare(models["stock"], models["ours"], tokens, backend)
            print_accuracy(f"Ours, {part}", comparisons)
            holds &= all(each.holds for each in comparisons)
    if "training" in parts:
        print_times("Training step", speed.training_calls(models, *TOKENS, head), seconds, memory=True)
    if "prefill" in parts:
        print_times("Prefill", speed.prefill_calls(models, *TOKENS, head), seconds)
    for batch in (options.batch or BATCHES) if "decode" in parts else ():
        print_times(f"Decode, batch {batch}", speed.captured(speed.decode_calls(models, batch, head)), seconds)
    for autocast in (False, True) if "curve" in parts else ():
        holds &= print_curves(models, autocast)
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
