"""From the gradients of an epilogue's reads to those of the tensors that it was given."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from ..dtypes import E8M0, F32, I64
from ..epilogue import ir
from ..recipe.chain import Step
from ..recipe.model import Output
from ..runtime.graph import is_literal, literal
from .reverse import Piece, Reverse
from .stores import Stores
from .tape import Stored, Tape


def differentiable_reads(step: Step, reverse: Reverse, tape: Tape) -> list[ir.Read]:
    """Notes why each of the other floating-point tensors has no gradient."""
    reads = [node for node in reverse.nodes if isinstance(node, ir.Read) and node.input.dtype and node.kind == "float"]
    reads = [node for node in reads if not is_literal(step.arguments[node.input.name])]
    for node in reads:
        name, value = node.input.name, step.arguments[node.input.name]
        if node.input.dtype is E8M0:
            tape.refusals[value] = "e8m0 cannot hold one"
        elif not all(map(_is_by_column, ir.in_order(node.args))):
            tape.refusals[value] = f"{step.recipe.name} indexes its table `{name}` by more than `col()`"
    return [node for node in reads if step.arguments[node.input.name] not in tape.refusals]


def _is_by_column(node: ir.Node) -> bool:
    return not isinstance(node, ir.Acc | ir.Read | ir.Batch | ir.Total) and getattr(node, "axis", "n") == "n"


class InputGradients:
    """Asks the step's kernel for what it can store. `finish` does the rest, once that is on the tape."""

    def __init__(self, step: Step, reverse: Reverse, stores: Stores, tape: Tape) -> None:
        self._step, self._reverse, self._stores, self._tape = step, reverse, stores, tape
        self._later: list[Callable[[], None]] = []
        self.indices: dict[str, tuple[ir.Node, Output]] = {}  # of tables, for a kernel of one row to store

    def add(self, node: ir.Read, gradients: Mapping[Piece, ir.Node]) -> None:
        parts = self._reverse.views.parts_in(node)
        if not any((node, part) in gradients for part in parts):
            return
        if not node.args:
            zero = self._reverse.build.constant(0.0)
            self._add_tensor(node, [self._stretched(gradients.get((node, part), zero), node, part) for part in parts])
            return
        for part in (part for part in parts if (node, part) in gradients):
            self._add_table(node, part, self._stretched(gradients[node, part], node, part))

    def finish(self) -> None:
        for action in self._later:
            action()

    def _stretched(self, gradient: ir.Node, node: ir.Node, part: str) -> ir.Node:
        shape = self._reverse.views.of(node, part).shape
        return self._reverse.stretched(gradient, replace(shape, rows=ir.Extent()) if self._step.offsets else shape)

    def _add_tensor(self, node: ir.Read, pieces: list[ir.Node]) -> None:
        item, tape, offsets = node.input, self._tape, self._step.offsets
        value, problem = self._step.arguments[item.name], self._step.recipe.problem
        assert item.dtype
        is_summed = (
            not item.per_expert if problem == "batched" else bool(offsets and (item.per_expert or not item.shape.rows))
        )
        if not is_summed and len(pieces) == 1 and not self._stores.has_tensor(pieces[0], item.dtype):
            # What later steps gave is added here, and not in a pass of its own.
            for term in [each for each in tape.terms[value] if isinstance(each, Stored) and each.offsets == offsets]:
                tape.terms[value].remove(term)
                earlier = self._stores.read(f"d_{item.name}_rest", item.dtype, item.shape, term)
                pieces[0] = self._reverse.build.apply("add", pieces[0], earlier)
        # A gradient that is stored anyway serves for a sum too, unless the input is more precise than it.
        dtypes = [
            item.dtype
            if not is_summed or (offsets and item.dtype.bits == 16 and self._stores.has_tensor(piece, item.dtype))
            else F32
            for piece in pieces
        ]
        stored = [self._stores.store(f"d_{item.name}", *pair) for pair in zip(pieces, dtypes, strict=True)]

        def finish() -> None:
            result = tape.glue("concatenated", *stored) if stored[1:] else stored[0]
            if is_summed:
                result = tape.glue("summed_like", self._by_expert(result, item), value)
            tape.terms[value].append(Stored(result, "" if is_summed else offsets))

        self._later.append(finish)

    def _add_table(self, node: ir.Read, part: str, gradient: ir.Node) -> None:
        reverse, tape, table = self._reverse, self._tape, self._step.arguments[node.input.name]
        if gradient.shape.rows and not self._step.offsets:
            gradient = reverse.build.total("sum", gradient, "m")
        by_column = self._stores.store(f"d_{node.input.name}", gradient, F32)
        shape, indices = reverse.views.of(node, part).shape, []
        for index in node.args:
            if isinstance(index, ir.Constant):
                indices.append(literal(index.value))
                continue
            stretched = reverse.stretched(
                reverse.views.of(index, part), ir.Shape(ir.Extent(), shape.cols or self._any_width())
            )
            indices.append(tape.name("index"))
            self.indices[indices[-1]] = stretched, Output("index", I64)

        def finish() -> None:
            result = tape.glue(
                "into_table", self._by_expert(by_column, node.input), table, literal(bool(shape.cols)), *indices
            )
            tape.terms[table].append(Stored(result))

        self._later.append(finish)

    def _any_width(self) -> ir.Extent:
        return ir.Extent(part=(*self._step.recipe.b.parts, "")[0])

    def _by_expert(self, rows: str, item: ir.Input) -> str:
        """Under `ragged_m`: with each expert's sum, or else with only the rows that an expert owns."""
        if not self._step.offsets:
            return rows
        if item.per_expert:
            return self._tape.glue("by_expert", rows, self._step.offsets, literal(bool(item.shape.rows)))
        return self._tape.glue("owned", rows, self._step.offsets, literal(0))
