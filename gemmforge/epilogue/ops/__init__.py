"""One definition for each op, read by the parser, the planner, the kernel templates, the verifier and the benchmarks.

The float64 reference, `oracle/maths.py`, reads none of it, so that it stays an independent check.
"""

from . import activations, arithmetic, bits, elementary, logic, reductions
from .definition import Op, Reduction

POINTWISE: dict[str, Op] = {
    op.name: op for op in (*arithmetic.OPS, *bits.OPS, *logic.OPS, *elementary.OPS, *activations.OPS)
}
REDUCTIONS: dict[str, Reduction] = {reduction.name: reduction for reduction in reductions.OPS}
