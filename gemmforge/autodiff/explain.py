"""A function's calls, and what it saves, for people to read."""

from collections.abc import Sequence

from ..epilogue.shapes import describe
from ..recipe.model import Recipe
from ..recipe.signature import signature_of
from ..runtime.graph import Call, is_literal, pruned
from .derive import Compound
from .names import Names

_VIEWS = (".rows", ".length", ".without_depth", ".empty_operand")  # they move no data, so they are not shown


def explain(compound: Compound) -> dict[str, list[str]]:
    """Lines by heading."""
    graph, printer = compound.graph, _Printer(compound)
    if not (backward := graph.backward):
        return {"forward": printer.lines(graph.calls)}
    forward = printer.lines(backward.forward)
    _, read = pruned(backward.backward, filter(None, backward.outgoing))
    saved = [printer.described[value] for value in printer.described if value in read]
    lines = printer.lines(backward.backward)
    gradients = [
        f"{argument.name}: {f'none, since {why}' if why else printer.name(value) if value else 'zeros'}"
        for argument, value, why in zip(graph.arguments, backward.outgoing, backward.refusals, strict=True)
        if not argument.is_number and "float" in argument.dtypes[0]
    ]
    return {
        "forward": forward,
        "saved, besides arguments": saved or ["nothing"],
        "backward": lines,
        "gradients": gradients,
    }


class _Printer:
    def __init__(self, compound: Compound) -> None:
        self._recipes = {recipe.name: recipe for recipe in compound.recipes}
        self._names = {argument.name: argument.name for argument in compound.graph.arguments}
        self._namer = Names(self._names, reserved=())
        self.described: dict[str, str] = {}  # of each kernel's results

    def name(self, value: str) -> str:
        if is_literal(value):
            return value[1:].replace("null", "None")
        if value not in self._names:
            self._names[value] = self._namer.new(value.partition("#")[0])
        return self._names[value]

    def lines(self, calls: Sequence[Call]) -> list[str]:
        lines: list[str] = []
        for call in (call for call in calls if call.results):
            if call.function in _VIEWS:
                source = self.name(call.arguments[0])
                size = f"size of {source}" if source != "None" else "size"
                self._names[call.results[0]] = {".rows": source, ".length": size}.get(call.function, "None")
            elif call.is_glue:
                lines.append(
                    f"{self._left(call)} = {call.function[1:]}({', '.join(map(self.name, call.arguments))})  # PyTorch"
                )
            else:
                lines += self._kernel(call, self._recipes[call.function])
        return lines

    def _kernel(self, call: Call, recipe: Recipe) -> list[str]:
        signature = signature_of(recipe)
        given = [(spec.name, self.name(value)) for spec, value in zip(signature.arguments, call.arguments, strict=True)]
        count = len(signature.operands)
        arguments = [*(value for _, value in given[:count]), *map("=".join, given[count:])]
        for value, output in zip(call.results, recipe.outputs, strict=True):
            shape = describe(recipe.program.results[output.name].shape, recipe.groups)
            self.described[value] = f"{self.name(value)}: {output.dtype} {shape} of {recipe.name}"
        head = f"{self._left(call)} = {recipe.name}({', '.join(arguments)})"
        shown = recipe.derived_from and recipe.epilogue != "out = acc"
        return [head, *(f"    {line}" for line in recipe.epilogue.splitlines() if shown)]

    def _left(self, call: Call) -> str:
        return ", ".join(map(self.name, call.results))
