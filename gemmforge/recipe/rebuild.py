"""Checks a program that was built in Python, by building each node again with the parser's own `Builder`.

That applies the rules on kinds and shapes, merges equal values and folds constants. So the result has the same
fingerprint as the same epilogue in YAML.
"""

from collections.abc import Sequence
from dataclasses import replace

from ..epilogue import ir
from ..epilogue.infer import Builder
from ..epilogue.ops import POINTWISE, REDUCTIONS
from ..epilogue.parts import part_of
from ..epilogue.rules import check_chunked_splits, check_split_group, find_multiples
from ..epilogue.shapes import with_extent
from ..errors import quote, suggest
from .inputs import check_extents
from .model import Output, Recipe
from .spellings import BrokenRule, Complaint

_USE_BUILDER = "Make nodes with `epilogue.infer.Builder`, which infers their kinds and shapes."


def rebuild_program(recipe: Recipe) -> ir.Program:
    """The recipe's declarations must have been checked. Rules on N that the program brings are kept."""
    program, stored = recipe.program, [output.name for output in recipe.outputs]
    if set(stored) != set(program.results):
        problem = f"the outputs are {stored}, but the program's results are {list(program.results)}"
        raise BrokenRule(("outputs",), problem, "Give one result for each output.")

    rebuilder = _Rebuilder(recipe)
    rebuilt: dict[ir.Node, ir.Node] = {}
    for node in ir.in_order(program.results[name] for name in stored):
        rebuilt[node] = rebuilder.node(node, [rebuilt[arg] for arg in node.args])
    values = {name: rebuilt[program.results[name]] for name in stored}
    results = {output.name: rebuilder.result(output, values[output.name]) for output in recipe.outputs}
    live = ir.in_order(results.values())
    check_chunked_splits(live, recipe.b.parts)

    names = {value: name for name, value in reversed(values.items())}
    names |= {rebuilt[node]: name for node, name in program.names.items() if node in rebuilt}
    packed = [output.name for output in recipe.outputs if output.dtype.bits == 4]
    return ir.Program(
        results,
        {node: names[node] for node in live if node in names and not _has_own_name(node)},
        tuple(dict.fromkeys((*find_multiples(results, packed, recipe.b.parts), *program.multiples))),
        frozenset(rebuilt[node] for node in program.clamps if node in rebuilt),
    )


def _unordered(group: ir.Group) -> ir.Group:
    return replace(group, chunked=False, run=1)


def _as_part(node: ir.Node, part: str) -> ir.Shape:
    return with_extent(node.shape, "n", node.shape.cols and replace(node.shape.cols, part=part))


def _has_own_name(node: ir.Node) -> bool:
    return isinstance(node, ir.Acc) or (isinstance(node, ir.Read) and not node.args)


class _Rebuilder:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._build = Builder(recipe.position(""), recipe.groups)
        self._broadcasts: dict[tuple[ir.Node, ir.Shape], ir.Node] = {}

    def node(self, node: ir.Node, args: Sequence[ir.Node]) -> ir.Node:
        """`args` are the node's arguments, already rebuilt."""
        build = self._build
        build.position = node.position
        self._check(node, args)
        new = build.acc(self._recipe.acc.kind) if isinstance(node, ir.Acc) else build.copy(node, args)
        if isinstance(node, ir.Broadcast):  # which may give its result the name of a part that it meets
            new = self._broadcasts.setdefault((new, node.shape), replace(new, shape=_as_part(new, part_of(node))))
        if (new.kind, new.shape) != (node.kind, node.shape):
            claimed, inferred = (f"{each.kind} {build.describe(each)}" for each in (node, new))
            raise build.refuse(f"this {type(node).__name__} says that it is {claimed}, but is {inferred}", _USE_BUILDER)
        return new

    def result(self, output: Output, value: ir.Node) -> ir.Node:
        build = self._build
        build.position = value.position
        return build.for_store(value, output.dtype)

    def _check(self, node: ir.Node, args: Sequence[ir.Node]) -> None:
        """What `Builder` takes for granted."""
        build, recipe = self._build, self._recipe
        match node, args:
            case ir.Acc() | ir.Batch() | ir.Constant(), []:
                pass
            case ir.Read(input=source), _ if len(args) == len(source.table):
                if source not in recipe.inputs:
                    problem = f"the program reads {quote(source.name)}, which is not among the inputs in that form"
                    raise build.refuse(problem, "Give the same `Input` to the node and to `inputs`.")
            case ir.Coordinate(), []:
                self._check_shape(node)
            case ir.Pointwise(op=op), _ if op not in POINTWISE:
                raise build.refuse(f"unknown operation {quote(op)}", suggest(op, POINTWISE))
            case ir.Pointwise(op=op), _ if len(args) == POINTWISE[op].arity:
                pass
            case ir.Cast(), [_]:
                pass
            case ir.Reduce(op=op, group=group), [_]:
                if op not in REDUCTIONS:
                    raise build.refuse(f"unknown reduction {quote(op)}", suggest(op, REDUCTIONS))
                # A reduction ignores its group's order, so `Builder` drops it.
                self._check_declared(group, *(each for each in recipe.groups if _unordered(each) == group))
            case ir.Total(op=op, axis=axis), [_]:
                if op not in (known := [*REDUCTIONS, "argmax", "argmin"]):
                    raise build.refuse(f"unknown reduction {quote(op)}", suggest(op, known))
                if not any(group.whole and group.axis == axis for group in recipe.groups):
                    raise build.refuse(f"no group covers all of {axis}", "Give one to `groups`.")
            case ir.Broadcast() as broadcast, [arg]:
                self._check_broadcast(broadcast, arg)
            case ir.Split(group=group, member=member), [_]:
                self._check_splits("split", group)
                if member not in range(group.size):
                    raise build.refuse(f"a split by {group.size} has no member {member}", "Count members from 0.")
            case ir.Part(), [_]:
                if part_of(node) not in recipe.b.parts:
                    raise build.refuse(f"b has no part {quote(part_of(node))}", "Declare it in the operand's `parts`.")
            case ir.Join(group=group), _ if len(args) == group.size:
                self._check_splits("join", group)
            case _:
                problem = f"this {type(node).__name__} has the wrong number of arguments: {len(args)}"
                raise build.refuse(problem, _USE_BUILDER)

    def _check_broadcast(self, node: ir.Broadcast, arg: ir.Node) -> None:
        self._check_shape(node)
        coarse, fine = arg.shape.along(node.axis), node.shape.along(node.axis)
        if not (coarse and fine and coarse != fine and coarse.span == fine.span * node.times):
            before, after = self._build.describe(arg), self._build.describe(node)
            problem = f"{before} repeated {node.times} times along {node.axis} is not {after}"
            raise self._build.refuse(problem, _USE_BUILDER)

    def _check_shape(self, node: ir.Node) -> None:
        """For a node whose shape does not follow from its arguments."""
        try:
            check_extents(node.shape, self._recipe.groups)
        except Complaint as complaint:
            raise self._build.refuse(complaint.problem, complaint.hint) from None

    def _check_declared(self, *forms: ir.Group) -> None:
        if not any(form in self._recipe.groups for form in forms):
            problem = f"the program uses the group {quote(forms[0].name)}, which is not among the groups in that form"
            raise self._build.refuse(problem, "Give the same `Group` to the node and to `groups`.")

    def _check_splits(self, function: str, group: ir.Group) -> None:
        self._check_declared(group)
        check_split_group(function, group, self._build.position)
