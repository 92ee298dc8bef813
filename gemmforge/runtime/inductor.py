"""Tells Inductor of an operator before it meets that in a graph.

Before torch 2.13 it would print the operator's arguments with all that they came from. After a few layers of a model
whose kernels feed one another directly, that never ends.
"""

import sys
from typing import Any

import torch

_PRINTS_ARGUMENTS = torch.__version__ < "2.13"


def introduce(operator: Any) -> None:
    """Call it while tracing. Inductor is slow to import, and by its last trace it has been."""
    lowering = sys.modules.get("torch._inductor.lowering")
    if _PRINTS_ARGUMENTS and lowering and operator not in lowering.lowerings:
        tag = torch._library.utils.get_layout_constraint_tag(operator, with_default=True)
        lowering.make_fallback(operator, layout_constraint=lowering.tag_to_layout_constraint(tag))
