"""Measures what a call costs the host, beside `torch.mm`. Outputs are allocated and arguments checked."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ..runtime.ops import register
from ..verify.worker import Step
from .machine import Machine
from .measure import BenchTask, Contender, Refused, fill, verified
from .problem import Problem
from .results import HOST_BASELINE, OURS, Row
from .timing import Method, race

_ADDRESSES = 4096  # distinct ones, before the first is reused
_ALIGNMENT = 256


def measure_host(machine: Machine, task: BenchTask, method: Method) -> Iterator[Step | Row]:
    row = task.row()
    yield Step(OURS)
    problem = Problem(machine, task.recipe, task.size)
    try:
        function, what, sha256 = verified(problem, task.kernels)
    except Refused as refusal:
        yield replace(row, failures={OURS: str(refusal)})
        return
    arguments = problem.sets[0]
    positional = [arguments[each.name] for each in function.signature.arguments if not each.keyword]
    keywords = {each.name: arguments[each.name] for each in function.signature.arguments if each.keyword}
    operators = getattr(torch.ops, register([function], "gemmforge_bench"))
    if problem.out:
        every_output = function(*positional, **keywords, out=problem.out)
        operands = [*positional, *keywords.values(), *tree_leaves(every_output)]
        keywords["out"] = problem.out
        operator, operator_keywords = getattr(operators, f"{task.recipe.name}_out"), {}
    else:
        operator, operands, operator_keywords = getattr(operators, task.recipe.name), positional, keywords

    size = task.size
    x, w = (torch.randn(rows, size.k, device=machine.device, dtype=torch.bfloat16) for rows in (size.m, size.n))
    transposed = w.T
    moving = cycle([[a, b, *positional[2:]] for a, b in zip(*map(_elsewhere, positional[:2]), strict=True)])
    # Results are kept for a while, or the allocator would hand out the same address again.
    results: deque[Any] = deque(maxlen=16)
    calls = {
        OURS: lambda: function(*positional, **keywords),
        f"{OURS}, new addresses": lambda: results.append(function(*next(moving), **keywords)),
        f"{OURS}, torch.ops": lambda: operator(*operands, **operator_keywords),
        HOST_BASELINE: lambda: torch.mm(x, transposed),
    }
    yield Step("timing", 30 + 10 * method.seconds)
    result = race(calls, [()], replace(method, regime="steady"), twice=HOST_BASELINE, clock=machine.host_clock)
    contenders = {name: Contender(call, what, sha256) for name, call in calls.items()}
    yield fill(row, result, contenders | {HOST_BASELINE: Contender(calls[HOST_BASELINE], "torch.mm")})


def _elsewhere(like: torch.Tensor) -> list[torch.Tensor]:
    """Tensors of that shape at many addresses. They overlap, which is harmless since operands are only read."""
    step = _ALIGNMENT // like.element_size()
    pool = like.flatten().repeat(2 + _ADDRESSES * step // like.numel())
    return [pool[place * step :][: like.numel()].view(like.shape) for place in range(_ADDRESSES)]
