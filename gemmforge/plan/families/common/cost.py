"""A rough cost for the families that have not been timed on their own hardware. It only ranks tiles."""

from ...plan import Plan
from ...schedule import Schedule


def epilogue_nanoseconds(plan: Plan, schedule: Schedule) -> float:
    return plan.slices(schedule.program.parts) * (schedule.issue_slots * plan.warps / 4 + 150) / 1.5
