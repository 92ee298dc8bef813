"""The planners of the CuTeDSL kernels for mma.sync and tcgen05."""

from . import mma_sync, tcgen05

__all__ = ["mma_sync", "tcgen05"]
