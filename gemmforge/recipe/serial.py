"""A checked recipe as JSON, so that it can be used where neither its file nor the loader is at hand."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from ..dtypes import DTYPES, OPERAND_DTYPES
from ..epilogue import ir
from ..errors import Position
from ..targets import TARGETS
from .model import Operand, Output, Recipe, Scale, Size, Wanted

FORMAT = 1

_NODES: dict[str, type[ir.Node]] = {
    "acc": ir.Acc,
    "constant": ir.Constant,
    "read": ir.Read,
    "coordinate": ir.Coordinate,
    "batch": ir.Batch,
    "pointwise": ir.Pointwise,
    "cast": ir.Cast,
    "reduce": ir.Reduce,
    "spread": ir.Broadcast,  # format 1's name, on which fingerprints depend
    "split": ir.Split,
    "join": ir.Join,
    "part": ir.Part,
    "total": ir.Total,
}
_NODE_NAMES = {cls: name for name, cls in _NODES.items()}
_PLAIN_FIELDS = ("kind", "op", "axis", "times", "member")


def fingerprint(recipe: Recipe) -> str:
    """A hash of what a recipe computes and how it is called. Its name, doc, sizes, targets and wording play no part."""
    return hashlib.sha256(json.dumps(_meaning(recipe), sort_keys=True).encode()).hexdigest()


def to_json(recipe: Recipe) -> dict[str, Any]:
    """Stores no folder, so positions keep only the file's name and `tuning_folder` is lost. Keys may be reordered."""
    data = _meaning(recipe)
    for entry, node in zip(data["nodes"], ir.in_order(recipe.program.results.values()), strict=True):
        entry["at"] = _line_column(node.position)
        if node in recipe.program.names:
            entry["name"] = recipe.program.names[node]
        if isinstance(node, ir.Reduce | ir.Split | ir.Join):
            entry["group"]["name"] = node.group.name
    return data | {
        "name": recipe.name,
        "doc": recipe.doc,
        "epilogue": recipe.epilogue,
        "text": recipe.text,
        "file_name": recipe.file_name,
        "groups": [_group(group) | {"name": group.name} for group in recipe.groups],
        "multiples": [[_extent(rule.extent), rule.of, rule.reason] for rule in recipe.program.multiples],
        "wanted": [
            [item.target.name, item.backend, item.target_named, item.backend_named, _line_column(item.position)]
            for item in recipe.wanted
        ],
        "shapes": [size.to_json() for size in recipe.shapes],
        "positions": {key: _line_column(position) for key, position in sorted(recipe.positions.items())},
    }


def from_json(data: Mapping[str, Any]) -> Recipe:
    """Raises ValueError for another format, and for data that `to_json` cannot have written."""
    if data.get("format") != FORMAT:
        raise ValueError(f"this recipe was stored in format {data.get('format')}, but this gemmforge reads {FORMAT}")
    try:
        return _read_recipe(data)
    except (LookupError, TypeError, ValueError, ZeroDivisionError) as error:
        raise ValueError(f"the stored recipe is damaged: {error!r}") from error


def _meaning(recipe: Recipe) -> dict[str, Any]:
    """The part of the JSON that the fingerprint covers."""
    results = recipe.program.results
    numbers = {node: number for number, node in enumerate(ir.in_order(results.values()))}
    return {
        "format": FORMAT,
        **{key: getattr(recipe, key) for key in ("layout", "problem", "gather", "scatter", "fast_math", "fast_accum")},
        # Only where set, so that other recipes keep the fingerprints that tables and results know them by.
        **({"batch_invariant": True} if recipe.batch_invariant else {}),
        **({"terms": recipe.terms} if recipe.terms > 1 else {}),
        **({"row_lists": [out.scatter for out in recipe.outputs]} if recipe.row_lists else {}),
        **({"swizzled": swizzled} if (swizzled := [out.name for out in recipe.outputs if out.swizzled]) else {}),
        "a": _operand(recipe.a),
        "b": _operand(recipe.b),
        "acc": recipe.acc.name,
        "inputs": [_input(item) for item in recipe.inputs],
        "nodes": [_node(node, numbers) for node in numbers],
        "outputs": [[out.name, out.dtype.name, out.column_major, numbers[results[out.name]]] for out in recipe.outputs],
    }


def _line_column(position: Position) -> list[int]:
    return [position.line, position.column]


def _extent(extent: ir.Extent) -> list[Any]:
    return [extent.scale.numerator, extent.scale.denominator, extent.group, *[extent.part] * bool(extent.part)]


def _shape(shape: ir.Shape) -> list[list[int] | None]:
    return [_extent(extent) if extent else None for extent in (shape.rows, shape.cols)]


def _operand(operand: Operand) -> dict[str, Any]:
    scale: dict[str, Any] | None = None
    if operand.scale:
        scale = {"dtype": operand.scale.dtype.name, "block": list(operand.scale.block)}
        scale |= {"swizzled": True} if operand.scale.swizzled else {}
    entry = {"dtype": operand.dtype.name, "scale": scale, "zero": operand.zero, "transform": operand.transform}
    added = {"parts": list(operand.parts), "zero_point": operand.zero_point, "packed": operand.packed}
    # Only where set, so that fingerprints last.
    return entry | {key: value for key, value in added.items() if value}


def _input(item: ir.Input) -> dict[str, Any]:
    return {
        "name": item.name,
        "dtype": item.dtype and item.dtype.name,
        "shape": _shape(item.shape),
        "table": list(item.table),
        "per_expert": item.per_expert,
        **({"integer": True} if item.integer else {}),
        **({"default": repr(item.default)} if item.default is not None else {}),
        **({"column_major": True} if item.column_major else {}),
    }


def _group(group: ir.Group) -> dict[str, Any]:
    return {"axis": group.axis, "size": group.size, "chunked": group.chunked} | (
        {"run": group.run} if group.run > 1 else {}
    )


def _node(node: ir.Node, numbers: Mapping[ir.Node, int]) -> dict[str, Any]:
    entry = {"node": _NODE_NAMES[type(node)], "shape": _shape(node.shape), "args": [numbers[arg] for arg in node.args]}
    entry |= {key: getattr(node, key) for key in _PLAIN_FIELDS if hasattr(node, key)}
    match node:
        case ir.Constant():
            return entry | {"value": repr(node.value) if node.kind == "float" else node.value}  # JSON has no infinity
        case ir.Read():
            return entry | {"input": node.input.name}
        case ir.Cast():
            return entry | {"dtype": node.dtype.name}
        case ir.Reduce() | ir.Split() | ir.Join():
            return entry | {"group": _group(node.group)}
    return entry


def _read_recipe(data: Mapping[str, Any]) -> Recipe:
    file = data["file_name"]
    inputs = {item["name"]: _read_input(item) for item in data["inputs"]}
    nodes: list[ir.Node] = []
    for entry in data["nodes"]:
        nodes.append(_read_node(entry, nodes, inputs, file))
    program = ir.Program(
        results={name: nodes[number] for name, _, _, number in data["outputs"]},
        names={node: entry["name"] for node, entry in zip(nodes, data["nodes"], strict=True) if "name" in entry},
        multiples=tuple(ir.Multiple(_read_extent(extent), of, reason) for extent, of, reason in data["multiples"]),
    )
    row_lists = data.get("row_lists", [""] * len(data["outputs"]))
    copied = "name doc layout problem gather scatter epilogue fast_math fast_accum text file_name"
    return Recipe(
        **{key: data[key] for key in copied.split()},
        batch_invariant=data.get("batch_invariant", False),
        terms=data.get("terms", 1),
        a=_read_operand(data["a"]),
        b=_read_operand(data["b"]),
        acc=DTYPES[data["acc"]],
        inputs=tuple(inputs.values()),
        groups=tuple(ir.Group(**group) for group in data["groups"]),
        program=program,
        outputs=tuple(
            Output(name, DTYPES[dtype], column_major, scatter, name in data.get("swizzled", ()))
            for (name, dtype, column_major, _), scatter in zip(data["outputs"], row_lists, strict=True)
        ),
        wanted=tuple(
            Wanted(TARGETS[target], backend, target_named, backend_named, Position(file, *at))
            for target, backend, target_named, backend_named, at in data["wanted"]
        ),
        shapes=tuple(Size(**size) for size in data["shapes"]),
        positions={key: Position(file, *at) for key, at in data["positions"].items()},
    )


def _read_extent(data: list[Any]) -> ir.Extent:
    numerator, denominator, group, *part = data
    return ir.Extent(Fraction(numerator, denominator), group, *part)


def _read_shape(data: list[list[int] | None]) -> ir.Shape:
    return ir.Shape(*(_read_extent(extent) if extent else None for extent in data))


def _read_operand(data: Mapping[str, Any]) -> Operand:
    keys = data["scale"]
    scale = keys and Scale(DTYPES[keys["dtype"]], tuple(keys["block"]), keys.get("swizzled", False))
    added = tuple(data.get("parts", ())), data.get("zero_point", 0), data.get("packed", False)
    return Operand(OPERAND_DTYPES[data["dtype"]], scale, data["zero"], data["transform"], *added)


def _read_input(data: Mapping[str, Any]) -> ir.Input:
    dtype = data["dtype"] and DTYPES[data["dtype"]]
    item = ir.Input(
        data["name"], dtype, _read_shape(data["shape"]), tuple(data["table"]), data["per_expert"], "integer" in data
    )
    default = (float if item.kind == "float" else int)(data["default"]) if "default" in data else None
    return dataclasses.replace(item, default=default, column_major="column_major" in data)


def _read_node(entry: Mapping[str, Any], earlier: list[ir.Node], inputs: Mapping[str, ir.Input], file: str) -> ir.Node:
    fields = {key: entry[key] for key in _PLAIN_FIELDS if key in entry}
    if "value" in entry:
        fields["value"] = float(entry["value"]) if entry["kind"] == "float" else entry["value"]
    if "input" in entry:
        fields["input"] = inputs[entry["input"]]
    if "dtype" in entry:
        fields["dtype"] = DTYPES[entry["dtype"]]
    if "group" in entry:
        fields["group"] = ir.Group(**entry["group"])
    return _NODES[entry["node"]](
        shape=_read_shape(entry["shape"]),
        position=Position(file, *entry["at"]),
        args=tuple(earlier[number] for number in entry["args"]),
        **fields,
    )
