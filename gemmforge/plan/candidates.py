"""The plans that a recipe gets by default, those worth tuning over, and why there are none."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice

from ..epilogue.ir import Group, Reduce, in_order
from ..errors import Unsupported
from ..recipe.model import Recipe, Size
from ..runtime.dispatch import Chip, geometry
from ..targets import Backend, Target
from .epilogue.lower import lower
from .epilogue.runs import PLAIN
from .families import planner_of
from .invariance import summation_order
from .kernel_spec import FamilyParams, InfeasiblePlanError, KernelSpec, enforce
from .plan import Plan
from .scheduler import work_of

_GROUP_SIZES = (2, 4, 8, 16, *range(32, 257, 32))
_SHARED_BYTES_PER_CTA = 1024  # what the driver keeps for itself
# Compile time grows faster than the code: an epilogue of 70,000 instructions takes minutes.
_MOST_UNROLLED = 20_000


def fallback_chains(recipe: Recipe, target: Target, backend: Backend) -> list[tuple[Plan, ...]]:
    """One chain for each binary, which is built from the first of its plans that passes the gates."""
    planner = planner_of(target, backend)
    defaults = planner.default_shapes(recipe, target)
    chains = [tuple(islice(_compact(recipe, _fitted(recipe, shapes)), planner.alternatives)) for shapes in defaults]
    if not any(chains):
        chains = [tuple(_every_plan(recipe, target, backend)[: planner.alternatives])]
    distinct = {plans[0]: plans for plans in chains if plans}
    return [(*plans, *_last_resorts(recipe, plans[-1])) for plans in distinct.values()]


def notes(recipe: Recipe, target: Target, backend: Backend) -> list[str]:
    """Says so where the epilogue's length, and nothing else, costs the recipe its large tiles."""
    defaults = [list(shapes) for shapes in planner_of(target, backend).default_shapes(recipe, target)]
    largest = next(_fitted(recipe, sorted(chain(*defaults), key=_area, reverse=True)), None)
    if largest is None or any(_compact(recipe, [largest])):
        return []
    kept = max((plans[0] for plans in fallback_chains(recipe, target, backend)), key=_area)
    if 2 * _area(kept) > _area(largest):
        return []
    return [
        f"{recipe.name} will be slow at large M on {target} with {backend}: its epilogue is too long to unroll over "
        f"{largest.tile_m} x {largest.tile_n} tiles, so the largest is {kept.tile_m} x {kept.tile_n}. "
        "Shorten it; sin, cos and ** are the longest operations."
    ]


def _area(plan: Plan) -> int:
    return plan.tile_m * plan.tile_n


def require(recipe: Recipe, target: Target, backend: Backend) -> None:
    """Raises Unsupported where `fallback_chains` would, at a fraction of its cost."""
    if not any(_fitted(recipe, planner_of(target, backend).all_shapes(recipe, target))):
        raise _refusal(recipe, target, backend)


def candidates(recipe: Recipe, target: Target, backend: Backend, size: Size) -> list[Plan]:
    """Best first, by the cost model."""
    return sorted(_every_plan(recipe, target, backend), key=lambda plan: estimated_nanoseconds(recipe, plan, size))


def estimated_nanoseconds(recipe: Recipe, plan: Plan, size: Size) -> float:
    launch, target, sms = kernel_spec(recipe, plan).launch, plan.target, plan.target.card.sms
    ctas_per_sm = 2 if 2 * (launch.shared_bytes + _SHARED_BYTES_PER_CTA) <= target.shared_bytes else 1

    def resident(cluster: int) -> int:
        # Clusters of more than two leave some SMs idle, since a cluster cannot span two GPCs.
        return ctas_per_sm * (sms if cluster <= 2 else sms * 10 // 11) // cluster

    return geometry(launch, work_of(recipe, size), Chip(sms, resident)).nanoseconds


def admit(recipe: Recipe, plan: Plan) -> None:
    kernel_spec(recipe, plan)


def kernel_spec(recipe: Recipe, plan: Plan) -> KernelSpec[FamilyParams]:
    try:
        spec = planner_of(plan.target, plan.backend).kernel_spec(recipe, plan)
        if recipe.batch_invariant:
            enforce({"it would not be batch-invariant, since it adds in another order": _adds_alike(spec)})
        return spec
    except InfeasiblePlanError as error:
        problem = f"the plan {plan.label} cannot serve this recipe: {error}"
        raise Unsupported(recipe.position(""), problem, "Pin another plan, or tune again.") from None


def _fitted(recipe: Recipe, shapes: Iterable[Plan]) -> Iterator[Plan]:
    plans = _feasible(recipe, shapes)
    if not recipe.batch_invariant:
        return plans
    return (plan for plan in plans if _adds_alike(planner_of(plan.target, plan.backend).kernel_spec(recipe, plan)))


def _adds_alike(spec: KernelSpec[FamilyParams]) -> bool:
    return summation_order(spec) == _first_summation_order(spec.recipe, spec.plan.target, spec.plan.backend)


@lru_cache(maxsize=64)
def _first_summation_order(recipe: Recipe, target: Target, backend: Backend) -> Hashable:
    planner = planner_of(target, backend)
    plans = _feasible(recipe, chain(*planner.default_shapes(recipe, target), planner.all_shapes(recipe, target)))
    return next((summation_order(planner.kernel_spec(recipe, plan)) for plan in plans), None)


def _feasible(recipe: Recipe, shapes: Iterable[Plan]) -> Iterator[Plan]:
    for shape in shapes:
        try:
            yield planner_of(shape.target, shape.backend).fit(recipe, shape)
        except InfeasiblePlanError:
            continue


def _compact(recipe: Recipe, plans: Iterable[Plan]) -> Iterator[Plan]:
    return (plan for plan in plans if kernel_spec(recipe, plan).unrolled_instructions <= _MOST_UNROLLED)


def _every_plan(recipe: Recipe, target: Target, backend: Backend) -> list[Plan]:
    """Where the epilogue is too long in every tile, the tile in which it is shortest."""
    plans = list(dict.fromkeys(_fitted(recipe, planner_of(target, backend).all_shapes(recipe, target))))
    if not plans:
        raise _refusal(recipe, target, backend)
    return list(_compact(recipe, plans)) or [
        min(plans, key=lambda plan: kernel_spec(recipe, plan).unrolled_instructions)
    ]


def _last_resorts(recipe: Recipe, plan: Plan) -> list[Plan]:
    """The compiler has the last word on registers and, in Gluon, on shared memory."""
    resorts = [replace(plan, may_spill=True)]
    shallow = replace(resorts[0], stages=max(2, plan.stages // 2))
    try:
        admit(recipe, shallow)
    except Unsupported:
        return resorts
    return list(dict.fromkeys([*resorts, shallow]))


def _refusal(recipe: Recipe, target: Target, backend: Backend) -> Unsupported:
    """Blames a group that no tile holds alone, or else the second of two whose sizes are not powers of two."""
    program = lower(recipe, target)
    shapes = list(planner_of(target, backend).all_shapes(recipe, target))
    widest = (max(shape.tile_m for shape in shapes if not shape.swap_ab), 256 // program.parts)
    sides = ({shape.tile_m for shape in shapes}, {shape.tile_n // program.parts for shape in shapes})
    spans = [(axis, domain.period(axis), node) for domain, node in program.origins.items() for axis in (0, 1)]
    too_wide = [(axis, span, node) for axis, span, node in spans if span > widest[axis]]
    odd = [(axis, span, node) for axis, span, node in spans if span.numerator.bit_count() > 1]
    unheld = [(axis, span, node) for axis, span, node in odd if all(side % span for side in sides[axis])]
    culprits = too_wide or unheld or [each for each in odd if each[:2] != odd[0][:2]] or odd
    if not culprits:
        return Unsupported(
            recipe.position("epilogue"),
            f"no {backend} tile for {target} holds this epilogue's groups together",
            "Use smaller groups, or sizes that are powers of two.",
        )
    axis, span, node = culprits[0]
    group = _group_behind(recipe, node, axis)
    covered = f"{span * program.parts} columns" if axis else f"{span} rows"
    problem = f"no {backend} tile for {target} holds groups that span {covered} of the product"
    runs = [domain.runs for domain in program.origins if axis and domain.period(1) == span and domain.runs != PLAIN]
    if runs and (owners := [each for each in recipe.groups if each.run > 1]):
        owner = min(owners, key=lambda each: abs(each.run - runs[0].length))
        hint = f"Use a power of two that spans up to {widest[1] * program.parts} columns."
        return Unsupported(recipe.position(f"groups.{owner.name}.within"), problem.replace("groups", "runs"), hint)
    if group is None:
        return Unsupported(node.position, problem, "Use a smaller group.")
    legal = [size for size in _GROUP_SIZES if size.bit_count() == 1 and span * size / group.size <= widest[axis]]
    nearest = min(legal, key=lambda size: abs(size - group.size), default=None)
    hint = f"The nearest size is {nearest}." if nearest else "Use fewer levels of groups."
    if not too_wide and backend == "gluon" and "cutedsl" in target.backends:
        hint += " Gluon serves powers of two only; cutedsl serves more."
    return Unsupported(recipe.position(f"groups.{group.name}.size"), problem, hint)


def _group_behind(recipe: Recipe, node: object, axis: int) -> Group | None:
    """The largest group that is reduced along an axis, preferring the node's own."""
    if isinstance(node, Reduce) and node.group.axis == "mn"[axis]:
        return node.group
    used = [n.group for n in in_order(recipe.program.results.values()) if isinstance(n, Reduce)] or recipe.groups
    return max(
        (group for group in used if group.axis == "mn"[axis] and not group.whole),
        key=lambda group: group.size,
        default=None,
    )
