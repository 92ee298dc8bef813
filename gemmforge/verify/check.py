"""Checks one binary on every case that its launch description calls for."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ..recipe.model import Recipe
from ..runtime.launch import Launch
from ..runtime.views import SlowPathWarning
from .cases import Case, Effort, ForcedGrid, cases_for
from .ranges import products_for
from .trial import PendingCall, Trial
from .verdict import Verdict


class Checker:
    """Keeps each case's data and bounds, so that the further binaries of a recipe cost little."""

    def __init__(self, recipe: Recipe, device: torch.device | str) -> None:
        self.recipe, self.device = recipe, torch.device(device)
        self._trials: dict[Case, Trial] = {}
        self._products: list[float] = []

    def prepare(
        self, launch: Launch, effort: Effort = "quick", stages: int | None = None
    ) -> list[tuple[Case, Trial, list[ForcedGrid]]]:
        """The part of `check` that runs no kernel of ours."""
        cases = cases_for(self.recipe, launch, effort, stages)
        counted, signed = [(case, grids) for case, grids in cases if case.counts], Verdict()
        for case, _ in counted:
            signed.cover(self._trial(case).expected.coverage)
        if signed.unchecked:
            self._products = self._products or products_for(self.recipe, signed.unchecked, self.device)
            cases += [(replace(case, product=near), grids) for near in self._products for case, grids in counted]
        return [(case, self._trial(case), grids) for case, grids in cases]

    def _trial(self, case: Case) -> Trial:
        if case not in self._trials:
            self._trials[case] = Trial(self.recipe, case, self.device)
        return self._trials[case]

    def check(
        self,
        function: Callable[..., Any],
        launch: Launch,
        effort: Effort = "quick",
        stages: int | None = None,
        announce: Callable[[str], None] | None = None,
    ) -> Verdict:
        """`function` runs one binary. Grids are forced only if it has `pinned`. What it raises is passed on.

        The device is waited for only at the end, unless `announce` is given. That is called with each case once
        all earlier ones have finished, so the last case announced is the one that faulted or hung.
        """
        attempts: list[tuple[str, Trial, PendingCall]] = []
        verdict = Verdict()
        for case, trial, grids in self.prepare(launch, effort, stages):
            if case.counts:
                verdict.cover(trial.expected.coverage)
            for grid in grids if hasattr(function, "pinned") else [ForcedGrid()]:
                label = f"{trial.label}, {grid}"
                if announce:
                    announce(label)
                attempts.append((label, trial, _attempt(trial, function, grid, label, wait=bool(announce))))
        faulty = torch.stack([attempt.faults for _, _, attempt in attempts]).any(1).tolist()
        for (label, trial, attempt), wrong in zip(attempts, faulty, strict=True):
            if wrong:
                verdict.failures += trial.explain(attempt, label)
            else:
                verdict.passed.append(label)
        if verdict.failures:
            self._trials.clear()  # a wrong kernel may have written anywhere
        return verdict


def check_function(
    recipe: Recipe,
    function: Callable[..., Any],
    launch: Launch,
    device: torch.device | str,
    effort: Effort = "quick",
    stages: int | None = None,
) -> Verdict:
    """`stages` is the depth of the pipeline; by default, the most that the launch's shared memory holds."""
    return Checker(recipe, device).check(function, launch, effort, stages)


def _attempt(trial: Trial, function: Any, grid: ForcedGrid, label: str, wait: bool) -> PendingCall:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SlowPathWarning)
            attempt = trial.attempt(grid.on(function))
        if wait:
            attempt.faults.cpu()
    except Exception as error:
        error.add_note(f"while checking {label}" + ("" if wait or trial.device.type == "cpu" else ", or a case before"))
        raise
    return attempt
