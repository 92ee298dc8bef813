"""Whether a wheel's gated activation is the model's. A user may have changed either."""

import json
from pathlib import Path
from typing import Any

import torch

from ..oracle import reference_function
from ..recipe import serial
from ..recipe.model import Recipe
from ..runtime.codec import decode
from ..runtime.graph import Graph
from ..runtime.manifest import read_manifest

_GATE_WEIGHTS = ("w_gate", "gate_up")  # as the chains name them


def gated_recipe(package: Any, chain: str) -> Recipe | None:
    """That of the chain's step which takes the gate's weight."""
    folder = Path(package.__file__).parent
    manifest = read_manifest(folder)
    graph = next(decode(Graph, each) for each in manifest["graphs"] if each["name"] == chain)
    names = [call.function for call in graph.calls if any(name in call.arguments for name in _GATE_WEIGHTS)]
    entry = next((each for each in manifest["recipes"] if each["name"] in names), None)
    return entry and serial.from_json(json.loads((folder / entry["checked"]).read_bytes()))


def computes(recipe: Recipe, activation: Any) -> bool:
    """Whether it gives `activation(gate) * up`, far enough into the tails to tell GELU from its approximation."""
    with torch.no_grad(), torch.device("cpu"), torch.autocast("cpu", enabled=False):
        gate = torch.cat([torch.arange(-32, 33) / 8, torch.tensor([-64.0, -16.0, 16.0, 64.0])])
        rows = torch.cartesian_prod(gate, torch.tensor([-64.0, 0.5, 64.0]))
        a, picks = rows.bfloat16(), torch.eye(2, dtype=torch.bfloat16)
        count, reference = len(rows), reference_function(recipe)
        routing = {"offsets": torch.tensor([count], dtype=torch.int32), "gather": torch.arange(count)}
        weights, keys = ((picks[:1], picks[1:]), {}) if recipe.problem == "dense" else ((picks.unsqueeze(0),), routing)
        try:
            found = reference(a, *weights, torch.ones(count), **keys)
        except (TypeError, ValueError):  # it has become more than a gated activation
            return False
        wanted = activation(rows[:, :1].double()) * rows[:, 1:]
        return torch.allclose(found.double(), wanted, rtol=2**-7, atol=1e-6)
