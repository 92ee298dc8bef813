"""Costs for the families that have not been timed on their own hardware. They only rank tiles."""

from dataclasses import dataclass

from ...runtime.launch import Cost
from ..epilogue.schedule import Schedule
from ..mainloop import Mainloop
from ..plan import Plan


@dataclass(frozen=True)
class Rates:
    """Of one SM, roughly, in a nanosecond."""

    flops: int  # on 16-bit operands
    loaded_bytes: int = 60

    def step(self, plan: Plan, mainloop: Mainloop) -> tuple[float, float]:
        """The nanoseconds of one K step's MMAs, and of its loads."""
        flops = plan.tile_m * plan.tile_n * plan.tile_k * mainloop.mma_bits / 8
        return flops / self.flops, mainloop.stage_bytes / self.loaded_bytes


def epilogue_nanoseconds(plan: Plan, schedule: Schedule) -> float:
    return plan.subtiles(schedule.program.parts) * (schedule.issue_slots * plan.warps / 4 + 150) / 1.5


def tile_per_cta_cost(rates: Rates, plan: Plan, mainloop: Mainloop, schedule: Schedule, slowdown: int = 1) -> Cost:
    """For kernels whose warps both copy and multiply, and whose epilogue overlaps nothing."""
    mma, load = rates.step(plan, mainloop)
    step = round(slowdown * (max(mma, load) + 0.1 * load), 1)
    tile = round(epilogue_nanoseconds(plan, schedule) + 800)
    return Cost(launch=3000, step=step, step_bytes=mainloop.stage_bytes, tile=tile)
