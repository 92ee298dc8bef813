"""Hopper: a producer warp feeds a ring of stages by TMA, and teams of warpgroups multiply from it."""

from .kernel import blueprint, fit
from .problems import roles, shapes

__all__ = ["blueprint", "fit", "roles", "shapes"]
