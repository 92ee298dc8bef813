"""Runs a graph's calls, and lets go of each tensor after its last use."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from . import glue
from .graph import Call, is_literal, last_reads
from .signature import Signature


class Kernel(Protocol):
    signature: Signature

    def run(self, values: tuple[Any, ...], out: Any = None) -> Any: ...


class Schedule:
    """`kept` outlive the calls. Nothing but these calls sees the `private` values, so they may be overwritten."""

    def __init__(
        self, calls: Sequence[Call], kernels: Mapping[str, Kernel], kept: Collection[str], private: Collection[str] = ()
    ) -> None:
        self._kernels = kernels
        self._literals = {each: json.loads(each[1:]) for call in calls for each in call.arguments if is_literal(each)}
        overwritten = _overwritten(calls, kernels, kept, private)
        self._steps = list(zip(calls, last_reads(calls, kept), overwritten, strict=True))

    def run(self, values: dict[str, Any], in_place: bool = False) -> None:
        values.update(self._literals)
        for call, dead, overwritten in self._steps:
            try:
                results = self._call(call, values, overwritten if in_place else ())
            except (TypeError, ValueError) as error:
                if call.source:
                    error.add_note(f"In the chain's step: {call.source}")
                raise
            values.update(zip(call.results, (results,) if len(call.results) == 1 else results or (), strict=True))
            del results
            for name in dead:
                del values[name]

    def _call(self, call: Call, values: Mapping[str, Any], overwritten: Sequence[str]) -> Any:
        arguments = tuple([values[name] for name in call.arguments])
        if call.is_glue:
            return getattr(glue, call.function[1:])(*arguments)
        kernel = self._kernels[call.function]
        signature = kernel.signature
        if any(overwritten):
            return kernel.run(arguments, tuple(values.get(name) for name in overwritten))
        if not any(output.scatter for output in signature.outputs):
            return kernel.run(arguments)
        # It stands in for a recipe with `scatter: true`, whose outputs have M rows.
        return kernel.run(arguments, signature.allocate(signature.check(arguments), arguments[0].device))


def _overwritten(
    calls: Sequence[Call], kernels: Mapping[str, Kernel], kept: Collection[str], private: Collection[str]
) -> list[tuple[str, ...]]:
    """For each output of each call: an argument whose memory it may take, or ""."""
    private = {*private, *(name for call in calls if not call.is_glue for name in call.results)}
    viewed = {name for call in calls if call.is_glue for name in call.reads}  # glue may give a view
    chosen = []
    for call, dead in zip(calls, last_reads(calls, kept), strict=True):
        taken: list[str] = []
        if not call.is_glue:
            signature = kernels[call.function].signature
            given = dict(zip((argument.name for argument in signature.arguments), call.arguments, strict=True))
            free = {name for name in private.intersection(dead) - viewed if call.arguments.count(name) == 1}
            for output in signature.outputs:
                offers = (given[name] for name in output.in_place if not _is_column_major(signature, name))
                taken.append(next((name for name in offers if name in free and name not in taken), ""))
                taken[-1] *= not output.column_major
        chosen.append(tuple(taken))
    return chosen


def _is_column_major(signature: Signature, name: str) -> bool:
    return any(argument.column_major for argument in signature.arguments if argument.name == name)
