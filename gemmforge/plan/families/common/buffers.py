"""How shared memory is divided between the operand ring and the epilogue's buffers."""

from collections.abc import Callable, Sequence

from ...kernel_spec import InfeasiblePlanError
from ...plan import Plan

_DEEP_ENOUGH = 4


def best_buffered(widths: Sequence[int], fit: Callable[[int, int, int], Plan], no_width: str) -> Plan:
    """Depth in the ring comes first, then room to overlap stores and reads, then the order of `widths`.

    `fit(slice width, buffers, prefetch)` gives the deepest such plan, or raises InfeasiblePlanError.
    """
    fitted, problem = [], InfeasiblePlanError(no_width)
    for buffers, prefetch in ((2, 2), (2, 1), (1, 1), (0, 0)):
        for width in widths:
            try:
                plan = fit(width, buffers, prefetch)
            except InfeasiblePlanError as error:
                problem = error
                continue
            if plan.stages >= _DEEP_ENOUGH and buffers:
                return plan
            fitted.append(plan)
    if not fitted:
        raise problem
    return max(fitted, key=lambda plan: min(plan.stages, _DEEP_ENOUGH - 1))
