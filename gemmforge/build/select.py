"""Which of a recipe's targets and backends to build. One that the user named must build; others may be left out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, Literal, Protocol, TypeVar

from ..errors import RecipeError, Unsupported, suggest
from ..plan.plan import Plan
from ..plan.tables import Entry, read_tuning
from ..recipe.model import Recipe, Wanted
from ..targets import BACKENDS, DEFAULT_TARGET, Backend, Target, find_target
from ..words import target_hint
from . import device
from .remarks import remarks_on


class _Noted(Protocol):
    notes: list[str]


T = TypeVar("T", bound=_Noted)
# Empty for the default: the local GPU, else sm_90a, else the recipe's first.
Targets = Sequence[Target | Literal["all"]]
Serve = Callable[[Recipe, Target, Backend], T]


@dataclass
class Planned:
    chains: list[tuple[Plan, ...]]  # one binary each, from the first of its plans that passes the gates
    notes: list[str]
    entries: Sequence[Entry] = ()  # of the tuning tables

    def origin(self, plan: Plan) -> str:
        """Where a plan comes from: "pinned", "tuned" or "default"."""
        pins = [entry.pinned for entry in self.entries if entry.plan == plan]
        return "pinned" if any(pins) else "tuned" if pins else "default"

    @property
    def first_choices(self) -> list[Plan]:
        return list(dict.fromkeys(plans[0] for plans in self.chains))


@dataclass
class Selection(Generic[T]):
    recipe: Recipe
    served: dict[tuple[Target, Backend], T] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    obstacle: RecipeError | None = None  # why nothing is served


def target_named(spelling: str) -> Target:
    if target := find_target(spelling):
        return target
    raise ValueError(f'There is no target "{spelling}". {target_hint(spelling)}')


def backend_named(spelling: str) -> Backend:
    for backend in BACKENDS:
        if backend == spelling.strip().lower():
            return backend
    raise ValueError(f'There is no backend "{spelling}". {suggest(spelling.lower(), BACKENDS)}')


def chains_of(recipe: Recipe, target: Target, backend: Backend) -> Planned:
    """The planner's fallback chains, then one for each tuned plan.

    A table outlives the templates and compilers that it was tuned with. If those now spill, its plan is still built.
    """
    from ..plan import candidates  # not needed when nothing has changed

    chains = candidates.fallback_chains(recipe, target, backend)
    tuning = read_tuning(recipe, target, candidates.admit)
    tuned = dict.fromkeys(entry.plan for entry in tuning.entries if entry.plan.backend == backend)
    spilling = (tuple(dict.fromkeys((plan, replace(plan, may_spill=True)))) for plan in tuned)
    return Planned([*chains, *spilling], [*tuning.notes, *candidates.notes(recipe, target, backend)], tuning.entries)


def servable(recipe: Recipe, target: Target, backend: Backend) -> Planned:
    """Refuses what `chains_of` refuses, sooner, by stopping at the first plan that fits. It gives no chains."""
    from ..plan import candidates

    candidates.require(recipe, target, backend)
    tuning = read_tuning(recipe, target, candidates.admit)
    return Planned([], [*tuning.notes, *candidates.notes(recipe, target, backend)])


def select(recipe: Recipe, targets: Targets = (), backends: Sequence[Backend] = ()) -> Selection[Planned]:
    return select_all([recipe], targets, backends, chains_of)[0]


def select_all(
    recipes: Sequence[Recipe], targets: Targets, backends: Sequence[Backend], serve: Serve[T]
) -> list[Selection[T]]:
    """`serve` raises Unsupported for what it cannot serve."""
    selections = [select_one(recipe, targets, backends, serve) for recipe in recipes]
    require_any(selections)
    return selections


def require_any(selections: Sequence[Selection[T]]) -> None:
    """One recipe may be left out of a call, but not all."""
    obstacles = [selection.obstacle for selection in selections if selection.obstacle]
    if obstacles and len(obstacles) == len(selections):
        raise obstacles[0]


def notes_of(selections: Sequence[Selection[T]]) -> list[str]:
    notes = remarks_on([selection.recipe for selection in selections])
    for selection in selections:
        notes += [*selection.notes, *(note for part in selection.served.values() for note in part.notes)]
    return list(dict.fromkeys(notes))


def select_one(recipe: Recipe, targets: Targets, backends: Sequence[Backend], serve: Serve[T]) -> Selection[T]:
    selection: Selection[T] = Selection(recipe)
    offers: dict[Target, list[Wanted]] = {}
    for wanted in recipe.wanted:
        if not backends or wanted.backend in backends:
            offers.setdefault(wanted.target, []).append(wanted)

    refusals: list[Unsupported] = []
    for target in _order(list(offers), targets):
        refused = {}
        for wanted in offers[target]:
            named = wanted.target_named or target in targets
            try:
                selection.served[target, wanted.backend] = serve(recipe, target, wanted.backend)
            except Unsupported as error:
                refused[wanted.backend] = error
                if named and (wanted.backend_named or backends):
                    raise
        if named and len(refused) == len(offers[target]):
            raise next(iter(refused.values()))
        refusals += refused.values()
        selection.notes += _left_out(recipe, target, refused, everything=len(refused) == len(offers[target]))
        if selection.served and not targets:
            break

    absent = [str(target) for target in dict.fromkeys(targets) if target != "all" and target not in offers]
    if absent or not offers:
        asked = " with ".join(filter(None, [", ".join(absent), " or ".join(backends)]))
        selection.notes.append(f"{recipe.name}: left out for {asked}, which is not among its targets")
        if not selection.served:
            problem = f"{recipe.name} cannot be built for {asked}: that is not among its targets"
            selection.obstacle = Unsupported(recipe.position("targets"), problem, f"It has {_offered(recipe)}.")
    elif not selection.served:
        if not backends:  # with no backend filter, the recipe itself is at fault
            raise refusals[0]
        selection.obstacle = refusals[0]
    return selection


def _order(offered: list[Target], targets: Targets) -> list[Target]:
    if "all" in targets:
        return offered
    preferred: Sequence[object] = targets or [device.local_target(), DEFAULT_TARGET, *offered]
    return [target for target in dict.fromkeys(preferred) if isinstance(target, Target) and target in offered]


def _left_out(recipe: Recipe, target: Target, refused: dict[Backend, Unsupported], everything: bool) -> list[str]:
    problems = {error.problem for error in refused.values()}
    if everything and len(problems) == 1:
        return [f"{recipe.name}: left out for {target}: {problems.pop()}"]
    return [f"{recipe.name}: left out for {target} with {name}: {error.problem}" for name, error in refused.items()]


def _offered(recipe: Recipe) -> str:
    backends: dict[Target, list[str]] = {}
    for wanted in recipe.wanted:
        backends.setdefault(wanted.target, []).append(wanted.backend)
    return ", ".join(f"{target} ({', '.join(names)})" for target, names in backends.items())
