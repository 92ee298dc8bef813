"""Writes wheels with a stand-in for the compilers, and describes what their users can call."""

import dataclasses
import importlib
import json
import sys
import uuid
import zipfile

import pytest
import torch

from gemmforge.build import pipeline
from tests.released.describe import describe_keys, describe_signature
from tests.released.verbs import run_verb
from tests.support.fake_toolchain import FakeToolchain
from tests.support.oracle_device import whole_views


def unpack_wheel(scratch, *words):
    """Gives the package's folder. Its name is unique, since a namespace of operators cannot be registered twice."""
    name = f"kernels_{uuid.uuid4().hex}"
    with zipfile.ZipFile(run_verb("wheel", *words, "--name", name)["wheel"]) as wheel:
        wheel.extractall(scratch / "site")
    return scratch / "site" / name


def fake_wheel(scratch, *words):
    with pytest.MonkeyPatch.context() as patch:
        toolchain = FakeToolchain(patch.setattr)

        def render_with_views(recipe, plan):
            source = toolchain.render(recipe, plan)
            launch = dataclasses.replace(source.launch, views=whole_views(recipe).views)
            # The fake compiler takes orders from words in its source, which a recipe's text may hold by chance.
            return dataclasses.replace(source, text=f"# {recipe.name} {plan.label}", launch=launch)

        patch.setattr(pipeline, "render", render_with_views)
        return unpack_wheel(scratch, *words, "--out", scratch / "out", "--jobs", 1)


def describe_manifest_keys(package):
    manifest = json.loads((package / "manifest.json").read_text())
    yield f"manifest.format = {manifest['format']}"
    yield from describe_keys("manifest", manifest)
    for recipe in manifest["recipes"]:
        for kernel in recipe["kernels"]:
            yield from describe_keys("launch", json.loads((package / kernel["launch"]).read_text()))


def describe_wheel(scratch, recipes):
    package = fake_wheel(scratch, recipes, "--target", "gfx950")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(package.parent)
        module = importlib.import_module(package.name)
    for name in [name for name in sys.modules if name.partition(".")[0] == package.name]:
        del sys.modules[name]

    yield from (f"the package holds {path.name}" for path in package.iterdir() if path.name != "__pycache__")
    yield f"__version__ == {module.__version__!r}"
    for name in module.__all__:
        if name not in ("models", "training"):
            yield from _describe_function(name, getattr(module, name))
    for name in ("patch", "unpatch") * hasattr(module, "models"):
        yield from describe_signature(f"models.{name}", getattr(module.models, name))
    for name in module.training.__all__:
        yield from describe_signature(f"training.{name}", getattr(module.training, name))
    for recipe in json.loads((package / "manifest.json").read_text())["recipes"]:
        yield from _describe_tensors(recipe["name"], recipe["signature"])
        for operator in (recipe["name"], f"{recipe['name']}_out"):
            schema = getattr(getattr(torch.ops, package.name), operator).default._schema
            yield f"torch.ops has {str(schema).partition('::')[2]}"


def _describe_function(name, function):
    yield from describe_signature(name, function)
    for helper, method in vars(function).items():
        yield f"{name} has {helper}"
        yield from describe_signature(f"the helper {helper}", method)


def _describe_tensors(name, signature):
    yield f"{name} returns ({', '.join(output['name'] for output in signature['outputs'])})"
    for role in ("arguments", "outputs"):
        for tensor in signature[role]:
            label = f"{name} {role[:-1]} {tensor['name']}"
            shape = ", ".join(map(_dimension, tensor["dims"]))
            order = " column-major" * tensor["column_major"]
            yield from (f"{label} may be {dtype}[{shape}]{order}" for dtype in tensor["dtypes"])
            yield from (f"{label} may overwrite {other}" for other in tensor["in_place"])


def _dimension(dim):
    return dim["axis"] + f"*{dim['times']}" * (dim["times"] != 1) + f"/{dim['over']}" * (dim["over"] != 1)
