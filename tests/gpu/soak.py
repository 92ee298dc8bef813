"""Launches the random recipes' kernels over random sizes, strides, grids and streams, and checks every element.

`python -m tests.gpu.soak` exits with 0 only if it made all its launches, with no wrong element and no touched guard.
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import sys
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import torch

from gemmforge.build.function import function_of
from gemmforge.plan.scheduler import work_of
from gemmforge.recipe.model import Size
from gemmforge.runtime.dispatch import MULTICASTS
from gemmforge.runtime.integers import ceil_div
from gemmforge.runtime.stream_k import CUTS
from gemmforge.runtime.views import SlowPathWarning
from gemmforge.verify import legal_size
from gemmforge.verify.cases import Case, ForcedGrid
from gemmforge.verify.guards import Frame
from gemmforge.verify.trial import Trial
from tests.gpu.hog import half_of_the_sms_held
from tests.support.prebuilt import SEEDS, random_kernels

# Bounds cost far more than a launch, and a placement somewhat more, so several launches share each.
PLACEMENTS_A_SIZE, LAUNCHES_A_PLACEMENT = 4, 3
STREAMS = 4
SHARE_BESIDE_A_HOG = 0.2  # of the sizes, whose launches are repeated there


def soak(recipe, function, launches, draw, device):
    """At least that many launches of one binary. Gives counts, and a text for each launch that went wrong."""
    launch = function.binaries[0].launch
    streams = [None, *(torch.cuda.Stream() for _ in range(STREAMS - 1) if device.type == "cuda")]
    counts, faults = Counter(), []
    while counts["launches"] < launches and not faults:
        case = _random_case(recipe, launch, draw, most=2500 if device.type == "cuda" else 40)
        trial = Trial(recipe, case, device)
        placed = [trial.moved(_random_frames(draw)) for _ in range(PLACEMENTS_A_SIZE)]
        _wait(device)
        calls = []
        for moved in placed:
            grid = _random_grid(launch, draw)
            chosen = grid.on(function).choose(work_of(recipe, case.size), device).geometry
            counts.update({"with stream-K": LAUNCHES_A_PLACEMENT * (chosen.stream_k.shared_tiles > 0)})
            # A function's later calls take its fast path, so each is called several times.
            label, pinned = f"{trial.label}, {grid}, {_strides(moved)}", grid.on(function)
            calls += [(label, moved, pinned, stream) for stream in draw.choices(streams, k=LAUNCHES_A_PLACEMENT)]
        attempts = _attempts(calls)
        if device.type == "cuda" and draw.random() < SHARE_BESIDE_A_HOG:
            try:
                with half_of_the_sms_held(device, [stream or torch.cuda.current_stream() for stream in streams]):
                    attempts += _attempts(calls)
            except TimeoutError as error:
                faults.append(f"{error}: {'; '.join(dict.fromkeys(label for label, *_ in calls))}")
            counts.update({"beside a hog": len(calls)})
        _wait(device)
        wrong = torch.stack([attempt.faults for _, _, attempt in attempts]).any(1).tolist()
        for (label, moved, attempt), is_wrong in zip(attempts, wrong, strict=True):
            faults += map(str, moved.explain(attempt, label)) if is_wrong else []
        elements = sum(bounds.elements for bounds in trial.expected.bounds)
        counts.update(launches=len(attempts), sizes=1, elements=elements * len(attempts))
    return counts, faults


def _attempts(calls):
    attempts = []
    for label, trial, function, stream in calls:
        with torch.cuda.stream(stream) if stream else contextlib.nullcontext():
            attempts.append((label, trial, trial.attempt(function)))
    return attempts


def _random_grid(launch, draw):
    splits = draw.choice((None, 1, draw.randint(1, launch.most_splits)))
    clusters = draw.choice((None, None, draw.randint(1, 7)))
    cut = None
    if launch.stream_k and draw.random() < 0.6:
        splits, clusters, cut = 1, draw.choice((None, draw.randint(2, 40))), draw.choice(CUTS[: draw.choice((3, 99))])
    if not launch.dynamic_tiles or draw.random() < 0.2:
        return ForcedGrid(splits, clusters, cut=cut)
    multicast = draw.choice(MULTICASTS) if splits == 1 else None
    return ForcedGrid(splits, clusters, draw.randrange(len(launch.dynamic_tiles)), multicast, cut)


def _random_case(recipe, launch, draw, most):
    def length(tile):
        """Often within a few elements of a tile's edge."""
        if draw.random() < 0.4:
            return min(most, max(1, tile * draw.randint(1, 9) + draw.randint(-9, 9)))
        return round(most ** draw.random() ** 0.5)

    experts = 1 if recipe.problem == "dense" else draw.randint(1, 3 if recipe.problem == "batched" else 6)
    chunks = max(view.chunks for view in launch.views)
    size = legal_size(recipe, Size(*map(length, launch.tile), experts), draw.random() < 0.8, chunks)
    return Case(size, draw.choice(("integers", "integers", "identity", "random", "extremes")))


def _random_frames(draw):
    """Most placements let every tensor be used where it lies. In the others some must be copied."""
    awkward = draw.choice((0, 0, 0, 0.3))

    def frame(shape, dtype, column_major=False, dense=False):
        transposed = len(shape) > 1 and not dense and draw.random() < awkward
        aligned, tight = draw.random() >= awkward, dense or draw.random() < 0.25
        return Frame(shape, dtype, column_major != transposed, aligned, tight, unit_bytes=16 * draw.randint(1, 24))

    return frame


def _strides(trial):
    tensors = {name: value.stride() for name, value in trial.arguments.items() if torch.is_tensor(value)}
    return f"strides {tensors} -> {[frame.strides for frame in trial.frames]}"


def _wait(device):
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _soak_seed(seed, launches, salt, deadline):
    warnings.simplefilter("ignore", SlowPathWarning)
    counts, faults = Counter(), []
    try:
        kernels = random_kernels(seed) if time.time() < deadline else []
        for built in kernels:
            draw = random.Random(f"{salt} {built.name}")
            share = -(-launches // len(kernels))
            done, wrong = soak(built.recipe, function_of([built]), share, draw, torch.device("cuda:0"))
            counts += done + Counter(binaries=1, dynamic=int(bool(built.launch.dynamic_tiles)))
            faults += [f"{built.name}: {text}" for text in wrong[:2]]
    except Exception:
        faults.append(f"seed {seed}: {traceback.format_exc(limit=-3)}")
    return counts, faults


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--launches", type=int, default=20_000, help="at least so many (default: %(default)s)")
    parser.add_argument("--processes", type=int, default=min(8, len(os.sched_getaffinity(0))))
    parser.add_argument("--salt", type=int, default=0, help="another number gives other sizes and strides")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no recipe after this long")
    given = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(2, "The soak needs a GPU, and torch finds none.\n")

    start, counts, faults = time.time(), Counter(), 0
    share = (ceil_div(given.launches, len(SEEDS)), given.salt, start + given.seconds)
    with ProcessPoolExecutor(given.processes, multiprocessing.get_context("spawn")) as pool:
        for future in [pool.submit(_soak_seed, seed, *share) for seed in SEEDS]:
            done, wrong = future.result()
            counts, faults = counts + done, faults + len(wrong)
            for text in wrong:
                print(text, flush=True)
    names = ("launches", "beside a hog", "with stream-K", "binaries", "dynamic", "sizes", "elements")
    figures = ", ".join(f"{counts[name]:,} {name}" for name in names)
    print(f"{torch.cuda.get_device_name()}: {figures}, {faults} faults, {time.time() - start:.0f} s")
    return int(faults > 0 or counts["launches"] < given.launches)


if __name__ == "__main__":
    sys.exit(main())
