"""Fit the cost model of Hopper's dynamic tiles to timings, and check it on sizes that the fit leaves out.

`measure` builds the kernels, and on a GPU times every launch that the present rates put near the best. `solve` needs
no GPU. The sizes come from another seed than the suite's.
"""

import dataclasses
import json
import random
import statistics
import time
from collections.abc import Iterator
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
from gemmforge.plan.candidates import candidates, kernel_spec
from gemmforge.plan.families.wgmma.common import SharedUse
from gemmforge.plan.families.wgmma.fitted_cost import RATES, RATES_FILE, Rates, fitted_cost
from gemmforge.plan.plan import Plan
from gemmforge.plan.tables import plan_from_json
from gemmforge.recipe.load import find_recipe_files, load_recipes
from gemmforge.recipe.model import Recipe, Size
from gemmforge.runtime.codec import decode, encode
from gemmforge.runtime.estimate import Tiling, Work, estimate
from gemmforge.targets import DEFAULT_TARGET

from .model_sizes import draw
from .suite import load_suite

_SEED = 1
# By recipe: which of a linear layer's products its sizes are, and how many.
_DRAWS = {
    "linear": ("forward", 330),
    "matmul_nn_bf16": ("input", 50),
    "matmul_tn_bf16": ("weight", 50),
    "residual_sumsq": ("forward", 50),
    "rmsnorm_swiglu": ("forward", 50),
}
_MOST_MULTIPLICATIONS = 5 * 10**11  # a larger size takes long to time, and shows nothing new
_HELD_OUT = 4  # one size in so many
_SIGNED = ("coupling", "multicast_launch", "late_readers")
_INERTIA = 0.1  # keeps a rate that the timings say little about near where it was
_FOCUS = 4  # a launch's weight falls with this power of its time over the best
_DRIFT = 0.8  # the share of a size's mean error that is forgiven: the clock differs between races, and ranks do not

_OUT = click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="out", help="Default: ./out.")


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command(help="Write OUT/fit/timings.json.")
@_OUT
@click.option("--seconds", default=0.15, help="Of timing, for each size. Default: 0.15.")
@minutes_option
def measure(out: Path, seconds: float, minutes: float | None) -> None:
    plans = [(recipe, plan) for recipe in _recipes().values() for plan in dynamic_plans(recipe)]
    kernels = [each for each in build_plans(plans, Options(out, progress=True)) if isinstance(each, Built)]
    if device.local_target() != DEFAULT_TARGET:
        raise click.ClickException(
            f"timing needs a Hopper GPU. The kernels are in {out}: copy that to a host with one."
        )
    from .sweep import Sweep

    sweep, races, deadline, sizes = Sweep(seconds), [], deadline_in(minutes), list(fit_sizes())
    random.Random(_SEED).shuffle(sizes)  # so that a run which is cut short still has all kinds
    for name, size in takewhile(lambda _: time.monotonic() < deadline, sizes):
        races.append(sweep.race([built for built in kernels if built.recipe.name == name], size))
    write_atomically(out / "fit" / "timings.json", json.dumps({"sms": sweep.sms, "races": races}).encode())


@main.command(help="Fit OUT/fit/timings.json, and rewrite the planner's rates.")
@_OUT
def solve(out: Path) -> None:
    timings = json.loads((out / "fit" / "timings.json").read_bytes())
    races = timings["races"]
    held_out, fitted = (
        Races(some, timings["sms"]) for some in (races[: len(races) // _HELD_OUT], races[len(races) // _HELD_OUT :])
    )
    rates = fit(fitted, RATES)
    for name, some in (("fitted", fitted), ("held out", held_out)):
        losses = some.losses(rates)
        mean, worst = statistics.geometric_mean(losses), max(losses)
        click.echo(
            f"{len(losses)} sizes {name}: the choice takes {mean:.3f} of the best time, and {worst:.3f} at worst"
        )
    write_atomically(RATES_FILE, json.dumps(encode(rates), indent=2).encode() + b"\n")


def dynamic_plans(recipe: Recipe) -> list[Plan]:
    plans = candidates(recipe, DEFAULT_TARGET, "cutedsl", Size(4096, 4096, 4096))
    return sorted((plan for plan in plans if plan.least_width), key=lambda plan: (-plan.consumers, -plan.tile_m))


def fit_sizes() -> Iterator[tuple[str, Size]]:
    """None of the suite's, although two seeds may draw the same size."""
    reported = {row.size for one in load_suite() for row in one.rows}
    for offset, (name, (product, count)) in enumerate(_DRAWS.items()):
        for size in draw(_SEED + offset, count, product):
            if size not in reported and size.m * size.n * size.k <= _MOST_MULTIPLICATIONS and size.n % 16 == 0:
                yield name, size


class Races:
    """Timings, and the estimates of them that given rates make."""

    def __init__(self, races: list[dict[str, Any]], sms: int) -> None:
        recipes, self._sms = _recipes(), sms
        self._specs: dict[str, Any] = {}
        self._launches = []
        for race in races:
            for launch in race["launches"]:
                key = json.dumps([race["recipe"], launch["plan"]])
                if key not in self._specs:
                    plan = plan_from_json(launch["plan"], DEFAULT_TARGET)
                    self._specs[key] = kernel_spec(recipes[race["recipe"]], plan)
                self._launches.append((key, Work(*race["size"]), launch))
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
            tiling = Tiling._make((*launch["tiling"], cost))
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

    memory = dataclasses.asdict(start.memory)
    first = {name: value for name, value in vars(start).items() if name != "memory"} | memory

    def rates_of(values: np.ndarray) -> Rates:
        named = dict(zip(first, map(float, values), strict=True))
        own = {name: named.pop(name) for name in memory}
        return decode(Rates, named | {"memory": own})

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


def _recipes() -> dict[str, Recipe]:
    """Without their tuning tables."""
    found = (recipe for file in find_recipe_files([RECIPES]) for recipe in load_recipes(file))
    return {recipe.name: dataclasses.replace(recipe, tuning_folder=None) for recipe in found if recipe.name in _DRAWS}


if __name__ == "__main__":
    main()
