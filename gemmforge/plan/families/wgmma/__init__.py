"""Hopper: a producer warp fills the pipeline by TMA, and consumer warpgroups multiply from it."""
