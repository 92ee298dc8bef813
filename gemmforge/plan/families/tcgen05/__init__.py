"""Datacentre Blackwell: TMA fills the pipeline, one warp issues MMAs into tensor memory, and others finish tiles."""
