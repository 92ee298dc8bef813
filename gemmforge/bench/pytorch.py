"""A recipe's epilogue as a PyTorch user would write it, for the eager and `torch.compile` baselines.

Pointwise maths stays in the product's dtype, reductions run in f32, a bias goes into the GEMM, and a group's value
broadcasts over a view. Values are numbered, so no text from the recipe reaches the source.
"""

from collections.abc import Callable

import torch

from ..dtypes import E2M1, E8M0, Dtype
from ..epilogue import ir
from ..epilogue.ops import POINTWISE
from ..recipe.model import Output, Recipe, Size
from ..recipe.widths import completed, first_column
from . import idioms

_DIMS: dict[ir.Axis, int] = {"m": -2, "n": -1}


def source(recipe: Recipe, size: Size, fuses_bias: bool) -> str:
    """Defines `epilogue(product, inputs, experts, device)`. `product(bias)` multiplies; `experts` is by row."""
    return _BaselinePrinter(recipe, size, fuses_bias).text()


def define(text: str) -> Callable[..., tuple[torch.Tensor, ...]]:
    scope = dict(vars(idioms))  # torch.compile looks a function's globals up in the module that they name
    exec(compile(text, "<epilogue>", "exec"), scope)
    return scope["epilogue"]


class _BaselinePrinter:
    """Every tensor has both axes, of length 1 where it broadcasts."""

    def __init__(self, recipe: Recipe, size: Size, fuses_bias: bool) -> None:
        self.recipe, self.size, self.fuses_bias = recipe, completed(recipe, size), fuses_bias
        self.nodes = ir.in_order(recipe.program.results.values())
        self.names: dict[ir.Node, str] = {}
        self.numbers: set[ir.Node] = set()  # the values that are Python numbers
        self.uniform: dict[ir.Node, set[ir.Axis]] = {}  # axes that a value has, but is constant along
        self.lines: list[str] = []

    def text(self) -> str:
        biased = self._biased_product()
        for index, node in enumerate(self.nodes):
            if biased and isinstance(node, ir.Acc):
                continue
            if node is biased:
                (bias,) = (arg.input for arg in node.args if isinstance(arg, ir.Read))
                expression = f"product(inputs[{self.recipe.inputs.index(bias)}])"
            else:
                expression = self._expression(node)
            if node.args and isinstance(node, (ir.Pointwise, ir.Cast, ir.Read)):
                self.uniform[node] = {axis for axis in _DIMS if not any(self._varies(arg, axis) for arg in node.args)}
            if node in self.numbers or isinstance(node, ir.Broadcast):  # inlined, so an unused one costs nothing
                self.names[node] = expression
            else:
                self.names[node] = f"v{index}"
                self.lines.append(f"v{index} = {expression}")
        self.lines.append(f"return ({', '.join(map(self._store, self.recipe.outputs))},)")
        return "def epilogue(product, inputs, experts, device):\n" + "".join(f"    {line}\n" for line in self.lines)

    def _biased_product(self) -> ir.Node | None:
        """`acc + bias`, if that is the only use of the product."""
        users = [node for node in self.nodes if any(isinstance(arg, ir.Acc) for arg in node.args)]
        stored = any(isinstance(node, ir.Acc) for node in self.recipe.program.results.values())
        if not self.fuses_bias or stored or len(users) != 1 or getattr(users[0], "op", "") != "add":
            return None
        bias = (self.recipe.a.dtype, ir.Shape(cols=ir.Extent()))
        reads = [arg.input for arg in users[0].args if isinstance(arg, ir.Read)]
        return users[0] if any((read.dtype, read.shape) == bias for read in reads) else None

    def _length(self, node: ir.Node, axis: ir.Axis) -> int:
        extent = node.shape.along(axis)
        if extent is None:
            return 1
        return extent.count(self.size.m if axis == "m" else self.recipe.widths(self.size)[extent.part])

    def _varies(self, node: ir.Node, axis: ir.Axis) -> bool:
        return node.shape.along(axis) is not None and axis not in self.uniform.get(node, ())

    def _tensor(self, node: ir.Node) -> str:
        return f"torch.full((1, 1), {self.names[node]}, device=device)" if node in self.numbers else self.names[node]

    def _whole(self, node: ir.Node) -> str:
        if not any(node.shape.along(axis) and not self._varies(node, axis) for axis in _DIMS):
            return self._tensor(node)
        return f"stretch({self._tensor(node)}, {self._length(node, 'm')}, {self._length(node, 'n')})"

    def _expression(self, node: ir.Node) -> str:
        match node:
            case ir.Acc():
                return "product(None)"
            case ir.Constant(value=number):
                self.numbers.add(node)
                return repr(number) if number >= 0 else f"({number!r})"
            case ir.Read():
                return self._read(node)
            case ir.Coordinate(axis=axis):
                self.uniform[node] = _DIMS.keys() - {axis}
                return f"torch.arange({self._length(node, axis)}, device=device).unsqueeze({-3 - _DIMS[axis]})"
            case ir.Batch():
                stacked = f"torch.arange({self.size.e}, device=device)[:, None, None]"
                return stacked if self.recipe.stacks_outputs else "torch.zeros(1, 1, dtype=torch.int64, device=device)"
            case ir.Pointwise():
                return self._pointwise(node)
            case ir.Cast(dtype=dtype):
                value = self._tensor(node.args[0])
                if dtype == E2M1:
                    return f"e2m1_values({value})"
                return _widened(_narrowed(value, node.args[0], dtype), dtype)
            case ir.Reduce(op=op, group=group):
                value, dim = self._whole(node.args[0]) + ".float()" * (node.kind == "float"), _DIMS[group.axis]
                if self._length(node.args[0], group.axis) % group.size:
                    return f"reduce_partial({value}, {op!r}, {dim}, {group.size})"
                return f"{value}.unflatten({dim}, (-1, {group.size})).{op}({dim})"
            case ir.Total(op=op, axis=axis):
                value = self._whole(node.args[0]) + ".float()" * (node.args[0].kind == "float")
                return f"{value}.{op}({_DIMS[axis]}, keepdim=True)"
            case ir.Broadcast(axis=axis, times=times):
                repeated = f"{self._whole(node.args[0])}.repeat_interleave({times}, {_DIMS[axis]})"
                return f"{repeated}.narrow({_DIMS[axis]}, 0, {self._length(node, axis)})"
            case ir.Part():
                first = first_column(self.recipe, self.size, node)
                return f"{self._whole(node.args[0])}.narrow(-1, {first}, {self._length(node, 'n')})"
            case ir.Split(group=group, member=member):
                part = f".chunk({group.size}, -1)[{member}]" if group.chunked else f"[..., {member}::{group.size}]"
                if group.run > 1:
                    part = f".unflatten(-1, (-1, {group.size}, {group.run}))[..., {member}, :].flatten(-2)"
                return self._whole(node.args[0]) + part
            case ir.Join(group=group):
                shape = f"{self._length(node, 'm')}, {self._length(node, 'n') // group.size}"
                stretched = (f"stretch({self._tensor(arg)}, {shape})" for arg in node.args)
                members = f"torch.broadcast_tensors({', '.join(stretched)})"
                if group.run > 1:
                    return f"torch.cat([x.unflatten(-1, (-1, {group.run})) for x in {members}], -1).flatten(-2)"
                return f"torch.cat({members}, -1)" if group.chunked else f"torch.stack({members}, -1).flatten(-2)"
        raise TypeError(f"no PyTorch form for {type(node).__name__}")

    def _read(self, node: ir.Read) -> str:
        entry = node.input
        value = f"inputs[{self.recipe.inputs.index(entry)}]"
        if entry.dtype is None:
            self.numbers.add(node)
            return value
        if entry.table:
            indices = ["experts"] * entry.per_expert + [self._tensor(arg) for arg in node.args]
            return _widened(f"look_up({value}, {', '.join(indices)})", entry.dtype)
        value = _widened(value, entry.dtype)
        if entry.per_expert and self.recipe.problem == "ragged_m":
            rows = f", torch.arange({self.size.m}, device=device)" * bool(entry.shape.rows)
            return f"{value}[experts[:, 0]{rows}]" + "[:, None]" * (not entry.shape.cols)
        if entry.shape.rows and entry.shape.cols:
            return value
        return f"{value}[..., {':' if entry.shape.rows else None}, {':' if entry.shape.cols else None}]"

    def _pointwise(self, node: ir.Pointwise) -> str:
        broadcast = next((arg for arg in node.args if isinstance(arg, ir.Broadcast)), None)
        if broadcast is None or self._length(broadcast, broadcast.axis) % broadcast.times:
            return self._apply(node, [self.names[arg] for arg in node.args])
        dim = _DIMS[broadcast.axis]

        def grouped(arg: ir.Node) -> str:
            if arg in self.numbers:
                return self.names[arg]
            if isinstance(arg, ir.Broadcast) and (arg.axis, arg.times) == (broadcast.axis, broadcast.times):
                return f"{self._whole(arg.args[0])}.unsqueeze({dim})"
            size = broadcast.times if self._varies(arg, broadcast.axis) else 1
            return f"{self.names[arg]}.unflatten({dim}, (-1, {size}))"

        return f"({self._apply(node, [*map(grouped, node.args)])}).flatten({dim - 1}, {dim})"

    def _apply(self, node: ir.Pointwise, args: list[str]) -> str:
        op, is_number = POINTWISE[node.op], [arg in self.numbers for arg in node.args]
        if all(is_number) or (op.rule == "select" and is_number[0]):
            args[0], is_number[0] = self._tensor(node.args[0]), False
        if op.pytorch_with_number and any(is_number):
            return op.pytorch_with_number.format(*(args[::-1] if is_number[0] else args))
        if op.name in ("floordiv", "mod") and is_number[1]:
            return f"({args[0]} {op.symbol} {args[1]} if {args[1]} else {args[0]} * 0)"
        if op.pytorch:
            return op.pytorch.format(*args)
        if op.symbol:
            return f" {op.symbol} ".join(args) if op.arity == 2 else op.symbol + args[0]
        return f"torch.{op.name}({', '.join(args)})"

    def _store(self, output: Output) -> str:
        node = self.recipe.program.results[output.name]
        value = _narrowed(self._whole(node), node, output.dtype)
        value = f"pack_nibbles({value})" if output.dtype.bits == 4 else value
        value += "".join(f".squeeze({_DIMS[axis]})" for axis in _DIMS if not node.shape.along(axis))
        if output.swizzled:
            return f"swizzle({value})"
        return f"{value}.mT.contiguous().mT" if output.column_major else f"{value}.contiguous()"


def _narrowed(value: str, node: ir.Node, dtype: Dtype) -> str:
    if dtype in (E2M1, E8M0):
        return f"to_{dtype.name}({value})"
    if dtype.kind == "int" and node.kind == "float":
        value = f"{value}.float().round()"
    if dtype.bits <= 8 and dtype.kind != "bool" and node.kind != "bool":
        value = f"{value}.clamp({dtype.lowest}, {dtype.highest})"
    return f"{value}.to(torch.{dtype.torch_name})"


def _widened(value: str, dtype: Dtype) -> str:
    """PyTorch has no arithmetic on 8-bit floats, and its 8-bit integers wrap."""
    if dtype.kind == "bool" or dtype.bits > 8:
        return value
    return f"{value}.float()" if dtype.kind == "float" else f"{value}.long()"
