"""A package for each family of MMA instruction, with a planner for each DSL that serves it."""

from ...targets import Backend, Family, Target
from ..kernel_spec import Planner
from .epilogue_only import WithEpilogueOnly
from .mfma.gluon import MfmaGluon
from .mma_sync.cutedsl import MmaSyncCuteDsl
from .mma_sync.gluon import MmaSyncGluon
from .tcgen05.cutedsl import Tcgen05CuteDsl
from .tcgen05.gluon import Tcgen05Gluon
from .wgmma.cutedsl import WgmmaCuteDsl
from .wgmma.gluon import WgmmaGluon
from .wmma.gluon import WmmaGluon

PLANNERS: dict[tuple[Family, Backend], Planner] = {
    ("mma_sync", "cutedsl"): MmaSyncCuteDsl(),
    ("mma_sync", "gluon"): MmaSyncGluon(),
    ("wgmma", "cutedsl"): WithEpilogueOnly(WgmmaCuteDsl()),
    ("wgmma", "gluon"): WgmmaGluon(),
    ("tcgen05", "cutedsl"): Tcgen05CuteDsl(),
    ("tcgen05", "gluon"): Tcgen05Gluon(),
    ("mfma", "gluon"): MfmaGluon(),
    ("wmma", "gluon"): WmmaGluon(),
}


def planner_of(target: Target, backend: Backend) -> Planner:
    return PLANNERS[target.family, backend]
