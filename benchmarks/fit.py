"""Fit the costs of Hopper's kernels, and check them on sizes that the fit leaves out.

`measure` builds the default kernels, and on a GPU times every launch that the present rates put near the best.
`solve` needs no GPU. The sizes come from another seed than the suite's.
"""

import dataclasses
import functools
import json
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import click
import numpy as np

from gemmforge.build import device
from gemmforge.build.builder import build_plans
from gemmforge.build.options import Options
from gemmforge.build.store import Built
from gemmforge.cli.measuring import deadline_in, minutes_option
from gemmforge.files import write_atomically
from gemmforge.paths import RECIPES
from gemmforge.plan.candidates import fallback_chains, kernel_spec
from gemmforge.plan.families.wgmma.common import SharedUse
from gemmforge.plan.families.wgmma.fitted_cost import RATES, RATES_FILE, Rates, fit_of, fitted_cost
from gemmforge.plan.plan import Plan
from gemmforge.plan.tables import plan_from_json
from gemmforge.recipe.load import find_recipe_files, load_recipes
from gemmforge.recipe.model import Recipe, Size
from gemmforge.runtime.codec import decode, encode
from gemmforge.runtime.estimate import Tiling, Work, estimate
from gemmforge.runtime.stream_k import StreamK
from gemmforge.targets import DEFAULT_TARGET

from .model_sizes import draw
from .suite import load_suite

_SEED = 1
_IN_BLOCKS = {"m": (1, 6000), "block": 128}
# By the name of the rates, and by recipe: how many sizes, and how they are drawn.
_DRAWS: dict[str, dict[str, tuple[int, dict[str, Any]]]] = {
    "direct": {
        "linear": (300, {}),
        "matmul_nn_bf16": (40, {"product": "input"}),
        "matmul_tn_bf16": (40, {"product": "weight"}),
        **dict.fromkeys(("residual_sumsq", "residual_norm", "rmsnorm_swiglu"), (45, _IN_BLOCKS)),
        **dict.fromkeys(("linear_gelu", "rope", "qk_norm", "lm_head", "swiglu_parts", "w8a8_int8"), (25, _IN_BLOCKS)),
        "dropout_residual": (25, _IN_BLOCKS),
    },
    "promoted": {"fp8_blockwise": (100, _IN_BLOCKS), "w8a8_fp8": (40, _IN_BLOCKS), "w4a8": (25, _IN_BLOCKS)},
    "dequantised_in_registers": {"w4a16": (90, _IN_BLOCKS), "mxfp4": (25, _IN_BLOCKS)},
}
_MOST_MULTIPLICATIONS = 5 * 10**11  # a larger size takes long to time, and shows nothing new
_HELD_OUT = 4  # one size in so many
_SIGNED = ("coupling", "multicast_launch", "late_readers")
_INERTIA = 0.1  # keeps a rate that the timings say little about near where it was
_FOCUS = 4  # a launch's weight falls with this power of its time over the best
_DRIFT = 0.8  # the share of a size's mean error that is forgiven: the clock differs between races, and ranks do not

_OUT = click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="out", help="Default: ./out.")
_RATES = click.option(
    "--rates", "names", type=click.Choice(list(_DRAWS)), multiple=True, default=list(_DRAWS), help="Default: all."
)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command(help="Write OUT/fit/RATES.json.")
@_OUT
@_RATES
@click.option("--seconds", default=0.15, help="Of timing, for each size. Default: 0.15.")
@minutes_option
def measure(out: Path, names: Sequence[str], seconds: float, minutes: float | None) -> None:
    recipes = [_recipes()[recipe] for name in names for recipe in _DRAWS[name]]
    plans = [(recipe, plan) for recipe in recipes for plan in fitted_plans(recipe)]
    kernels = [each for each in build_plans(plans, Options(out, progress=True)) if isinstance(each, Built)]
    if device.local_target() != DEFAULT_TARGET:
        raise click.ClickException(
            f"timing needs a Hopper GPU. The kernels are in {out}: copy that to a host with one."
        )
    from .sweep import Sweep

    sweep, deadline = Sweep(seconds), deadline_in(minutes)
    sizes = [(name, *drawn) for name in names for drawn in fit_sizes(name)]
    random.Random(_SEED).shuffle(sizes)  # so that a run which is cut short still has all kinds
    races: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
    for name, recipe, size in takewhile(lambda _: time.monotonic() < deadline, sizes):
        races[name].append(sweep.race([built for built in kernels if built.recipe.name == recipe], size))
    for name, own in races.items():
        write_atomically(out / "fit" / f"{name}.json", json.dumps({"sms": sweep.sms, "races": own}).encode())


@main.command(help="Fit OUT/fit/RATES.json, and rewrite the planner's rates.")
@_OUT
@_RATES
def solve(out: Path, names: Sequence[str]) -> None:
    rates = dict(RATES)
    for name in names:
        timings = json.loads((out / "fit" / f"{name}.json").read_bytes())
        races, cut = timings["races"], len(timings["races"]) // _HELD_OUT
        held_out, fitted = (Races(some, timings["sms"]) for some in (races[:cut], races[cut:]))
        rates[name] = fit(fitted, rates[name])
        for which, some in (("fitted", fitted), ("held out", held_out)):
            losses = some.losses(rates[name])
            mean, worst = statistics.geometric_mean(losses), max(losses)
            click.echo(
                f"{name}, {len(losses)} sizes {which}: "
                f"the choice takes {mean:.3f} of the best time, and {worst:.3f} at worst"
            )
    encoded = {name: encode(each) for name, each in rates.items()}
    write_atomically(RATES_FILE, json.dumps(encoded, indent=2).encode() + b"\n")


def fitted_plans(recipe: Recipe) -> list[Plan]:
    chains = (
        chain for backend in DEFAULT_TARGET.backends for chain in fallback_chains(recipe, DEFAULT_TARGET, backend)
    )
    return [plan for plan, *_ in chains if fit_of(kernel_spec(recipe, plan).mainloop)]


def fit_sizes(name: str) -> Iterator[tuple[str, Size]]:
    """None of the suite's, although two seeds may draw the same size."""
    reported = {row.size for one in load_suite() for row in one.rows}
    for offset, (recipe, (count, how)) in enumerate(_DRAWS[name].items()):
        for size in draw(_SEED + offset, count, **how):
            if size not in reported and size.m * size.n * size.k <= _MOST_MULTIPLICATIONS and size.n % 16 == 0:
                yield recipe, size


class Races:
    """Timings, and the estimates of them that given rates make."""

    def __init__(self, races: list[dict[str, Any]], sms: int) -> None:
        recipes, self._sms = _recipes(), sms
        self._specs: dict[str, Any] = {}
        self._launches = []
        for race in races:
            work = decode(Work, race["work"])
            for launch in race["launches"]:
                key = json.dumps([race["recipe"], launch["plan"]])
                if key not in self._specs:
                    plan = plan_from_json(launch["plan"], DEFAULT_TARGET)
                    self._specs[key] = kernel_spec(recipes[race["recipe"]], plan)
                self._launches.append((key, work, launch))
        self.race = np.repeat(np.arange(len(races)), [len(race["launches"]) for race in races])
        self.measured = np.array([1e3 * launch["microseconds"] for _, _, launch in self._launches])
        self.best = np.array([self.measured[self.race == each].min() for each in range(len(races))])

    def estimates(self, rates: Rates) -> np.ndarray:
        costs = {
            key: fitted_cost(SharedUse(spec.plan, spec.mainloop, spec.schedule), spec.params, spec.dynamic_tiles, rates)
            for key, spec in self._specs.items()
        }
        estimates = []
        for key, work, launch in self._launches:
            cost = costs[key] if launch["tile"] is None else costs[key].by_tile[launch["tile"]]
            tiling = Tiling._make((*launch["tiling"], cost, StreamK(*launch["stream_k"])))
            estimates.append(estimate(tiling, work, launch["clusters"], self._sms))
        return np.array(estimates)

    def errors(self, rates: Rates) -> np.ndarray:
        errors = np.log(np.maximum(self.estimates(rates), 1) / self.measured)
        weights = (self.best[self.race] / self.measured) ** _FOCUS
        means = np.bincount(self.race, errors * weights) / np.bincount(self.race, weights)
        return (errors - _DRIFT * means[self.race]) * weights

    def losses(self, rates: Rates) -> list[float]:
        """For each size, the time of the launch with the least estimate, over the least time."""
        estimates = self.estimates(rates)
        masks = (self.race == each for each in range(len(self.best)))
        return [self.measured[own][estimates[own].argmin()] / best for own, best in zip(masks, self.best, strict=True)]


def fit(races: Races, start: Rates) -> Rates:
    from scipy.optimize import least_squares  # which a GPU host need not have

    groups = {name: dataclasses.asdict(group) for name in ("memory", "threads") if (group := getattr(start, name))}
    first = {name: value for name, value in vars(start).items() if isinstance(value, float)}
    first |= {name: value for group in groups.values() for name, value in group.items()}

    def rates_of(values: np.ndarray) -> Rates:
        named = dict(zip(first, map(float, values), strict=True))
        nested = {group: {name: named.pop(name) for name in names} for group, names in groups.items()}
        return decode(Rates, named | nested)

    values = np.array(list(first.values()), float)
    scales = np.maximum(abs(values), 0.01)
    found = least_squares(
        lambda each: np.append(races.errors(rates_of(each)), _INERTIA * (each - values) / scales),
        values,
        x_scale=scales,
        bounds=([-np.inf if name in _SIGNED else 0 for name in first], np.inf),
        loss="soft_l1",
        f_scale=0.02,
        ftol=1e-4,
    )
    return rates_of(np.array([float(f"{value:.4g}") for value in found.x]))


@functools.cache
def _recipes() -> dict[str, Recipe]:
    """Without their tuning tables."""
    names = {name for draws in _DRAWS.values() for name in draws}
    found = (recipe for file in find_recipe_files([RECIPES]) for recipe in load_recipes(file))
    return {recipe.name: dataclasses.replace(recipe, tuning_folder=None) for recipe in found if recipe.name in names}


if __name__ == "__main__":
    main()
