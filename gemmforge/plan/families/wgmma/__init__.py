"""Hopper: a producer warp feeds a ring of stages by TMA, and teams of warpgroups multiply from it."""

from .kernel import fit, kernel_spec
from .problems import roles, shapes

__all__ = ["fit", "kernel_spec", "roles", "shapes"]
