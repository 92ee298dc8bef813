"""Launches built kernels. It imports nothing else of gemmforge, since every wheel holds a copy."""
