"""Packs built kernels with the runtime. Wheels hold this file too, so it imports nothing."""
