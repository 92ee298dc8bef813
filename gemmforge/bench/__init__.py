"""Measures verified kernels beside what a PyTorch user gets today."""
