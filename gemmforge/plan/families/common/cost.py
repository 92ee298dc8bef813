"""A rough cost for the families that have not been timed on their own hardware. It only ranks tiles."""

from ...epilogue.schedule import Schedule
from ...plan import Plan


def epilogue_nanoseconds(plan: Plan, schedule: Schedule) -> float:
    return plan.subtiles(schedule.program.parts) * (schedule.issue_slots * plan.warps / 4 + 150) / 1.5
