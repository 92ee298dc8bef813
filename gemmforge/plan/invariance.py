"""Batch invariance: a launch picks its binary by M, so all of a recipe's binaries must round a row's sums alike.

K is never split, and an MMA adds along K in the same order in every tile. What is left to a plan is here.
"""

from collections.abc import Hashable

from .epilogue.schedule import Schedule
from .epilogue.values import Value
from .kernel_spec import FamilyParams, KernelSpec


def summation_order(spec: KernelSpec[FamilyParams]) -> Hashable:
    """Two kernels of one recipe, target and backend give a row the same bits if this is equal."""
    mainloop, schedule = spec.mainloop, spec.schedule
    promotion = mainloop.scale_k if mainloop.kind == "promoted" else 0
    along_n = [value for value in schedule.reductions if value.op == "member" or value.detail[0] == 1]
    return promotion, tuple(_group_layout(schedule, value) for value in along_n if value.register == "f32")


def _group_layout(schedule: Schedule, value: Value) -> Hashable:
    """Which members of a group a thread holds, and which lie in other lanes and warps."""
    fine, coarse = value.args[0].domain, value.domain
    assert fine and coarse
    cols, size = schedule.layouts[fine].cols, coarse.cols / fine.cols
    threads = tuple((1 << bit < schedule.warp_size, stride) for bit, stride in cols.strides if stride < size)
    return tuple(offset for offset in cols.offsets if offset < size), threads
