"""Ampere, Ada and consumer Blackwell: cp.async fills the pipeline, and every warp multiplies from it."""
