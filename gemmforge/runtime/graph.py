"""A function as a list of calls: a chain's steps, and the passes that give a function's gradients.

An argument of a call names a value, or is a literal: "=" and its JSON. A function whose name starts with a dot is one
of `glue`; any other is a recipe's.
"""

from __future__ import annotations

import inspect
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .shapes import Argument
from .sharding import Division


def literal(value: object) -> str:
    return "=" + json.dumps(value)


def is_literal(argument: str) -> bool:
    return argument.startswith("=")


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[str, ...]  # in the signature's order
    results: tuple[str, ...]  # a call with none is a check
    plain: str = ""  # the function that gives only the first `plain_results`, and saves nothing for a backward pass
    plain_results: int = 0
    source: str = ""  # the line of the chain

    @property
    def is_glue(self) -> bool:
        return self.function.startswith(".")

    @property
    def reads(self) -> list[str]:
        return [argument for argument in self.arguments if not is_literal(argument)]


@dataclass(frozen=True)
class Backward:
    forward: tuple[Call, ...]  # in place of the graph's own calls
    backward: tuple[Call, ...]
    incoming: tuple[str, ...]  # for each result: its gradient, or "" if it has none
    outgoing: tuple[str, ...]  # for each argument: its gradient, or "" for zeros
    refusals: tuple[str, ...]  # for each argument: why it has no gradient, or ""


@dataclass(frozen=True)
class Graph:
    """Of a chain, or of one recipe, whose name it then has."""

    name: str
    doc: str
    arguments: tuple[Argument, ...]  # each as the first step that takes it declares it
    outputs: tuple[Argument, ...]  # as the steps that give them declare them
    results: tuple[str, ...]
    calls: tuple[Call, ...]
    divisions: tuple[Division, ...] = ()
    backward: Backward | None = None

    @property
    def kernels(self) -> list[str]:
        """The recipes that it may call."""
        calls = (*self.calls, *((*self.backward.forward, *self.backward.backward) if self.backward else ()))
        return list(dict.fromkeys(call.function for call in calls if not call.is_glue))

    @property
    def docstring(self) -> str:
        lines = [self.doc.strip() or f"The chain of fused GEMMs `{self.name}`.", ""]
        lines += [f"    {call.source}" for call in self.calls if not call.is_glue]
        lines += ["", f"Returns {', '.join(output.name for output in self.outputs)}."]
        lines[-1] += " It has gradients." * bool(self.backward)
        return "\n".join([*lines, "Each argument has the dtype and shape that those functions give it."])

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        names = [argument.name for argument in self.arguments]
        if len(args) > len(names) or sorted(kwargs) != sorted(names[len(args) :]):
            given = ", ".join([f"{len(args)} by position", *kwargs])
            raise TypeError(f"{self.name}() takes {', '.join(names)}, but was given {given}")
        return (*args, *[kwargs[name] for name in names[len(args) :]])

    def for_inspect(self) -> inspect.Signature:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature([inspect.Parameter(each.name, kind) for each in self.arguments])


def pruned(calls: Sequence[Call], wanted: Iterable[str]) -> tuple[list[Call], set[str]]:
    """The calls that the wanted values need, and the values that those calls start from."""
    live = set(wanted)
    kept = []
    for call in reversed(calls):
        if call.results and live.isdisjoint(call.results):
            continue
        if call.plain and live.isdisjoint(call.results[call.plain_results :]):
            call = replace(call, function=call.plain, results=call.results[: call.plain_results], plain="")
        live = live.difference(call.results).union(call.reads)
        kept.append(call)
    return kept[::-1], live


def last_reads(calls: Sequence[Call], kept: Collection[str]) -> list[tuple[str, ...]]:
    """For each call, the values that nothing needs once it has run."""
    live, dead = set(kept), []
    for call in reversed(calls):
        dead.append(tuple(dict.fromkeys(name for name in (*call.reads, *call.results) if name not in live)))
        live.update(call.reads)
    return dead[::-1]
