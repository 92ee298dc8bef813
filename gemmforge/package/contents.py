"""The files of an importable package of kernels. The same kernels give the same bytes, whatever their order."""

import json
from collections.abc import Sequence
from typing import Any

from ..autodiff.derive import compound_of
from ..autodiff.sources import Source
from ..build.files import sha256
from ..build.function import binary_of
from ..build.store import Built
from ..recipe import serial
from ..recipe.chain import Chain
from ..recipe.model import Recipe
from ..recipe.signature import signature_of
from ..runtime.codec import encode
from ..runtime.manifest import FILE_NAME, FORMAT
from .graphs import graphs_of
from .models import MODELS, has_models
from .module import VENDOR, render_main, render_models, render_module, render_training
from .names import PackageError
from .training import FOLDER, notes_on_pairings, pairings_of
from .vendor import vendored_modules


def package_files(
    name: str, version: str, namespace: str, kernels: Sequence[Built], chains: Sequence[Chain] = ()
) -> dict[str, bytes]:
    """Contents by path inside the package. `namespace` is that of its operators."""
    files: dict[str, bytes] = {}
    grouped = by_recipe(kernels)
    entries = [_add_recipe(files, recipe, builts) for recipe, builts in grouped]
    graphs, _ = graphs_of([recipe for recipe, _ in grouped], chains)
    manifest = {"format": FORMAT, "name": name, "version": version, "namespace": namespace, "recipes": entries}
    files[FILE_NAME] = _json(manifest | {"graphs": encode(tuple(graphs))}, indent=1)
    sources = public_sources(kernels, chains)
    files.update({f"chains/{each.name[:64]}.yaml": each.text.encode() for each in sources if isinstance(each, Chain)})
    offered = [compound_of(each).graph if isinstance(each, Chain) else signature_of(each) for each in sources]
    pairings = pairings_of(sources)
    models = has_models(sources)
    files["__init__.py"] = render_module(name, version, offered, [MODELS] * models + [FOLDER] * bool(pairings)).encode()
    files.update({f"{VENDOR}/{path}": source for path, source in vendored_modules(models).items()})
    if models:
        files[f"{MODELS}.py"] = render_models().encode()
    if pairings:
        files[f"{FOLDER}/__init__.py"] = render_training([pairing.name for pairing in pairings]).encode()
        files.update({f"{FOLDER}/{pairing.name}.py": pairing.source for pairing in pairings})
    files["__main__.py"] = render_main().encode()
    files["py.typed"] = b""
    return dict(sorted(files.items()))


def public_sources(kernels: Sequence[Built], chains: Sequence[Chain]) -> list[Source]:
    """Those that become the package's functions."""
    recipes = [recipe for recipe, _ in by_recipe(kernels)]
    held = {graph.name for graph in graphs_of(recipes, chains)[0]}
    sources: list[Source] = [recipe for recipe in recipes if not recipe.derived_from]
    return sources + sorted((chain for chain in chains if chain.name in held), key=lambda chain: chain.name)


def notes_on_contents(kernels: Sequence[Built], chains: Sequence[Chain]) -> list[str]:
    """On what has to be left out."""
    _, notes = graphs_of([recipe for recipe, _ in by_recipe(kernels)], chains)
    return notes + notes_on_pairings(public_sources(kernels, chains))


def by_recipe(kernels: Sequence[Built]) -> list[tuple[Recipe, list[Built]]]:
    if not kernels:
        raise PackageError("there are no kernels to pack")
    groups: dict[str, list[Built]] = {}
    for built in sorted(kernels, key=lambda built: (built.name, built.sha256)):
        groups.setdefault(built.recipe.name, []).append(built)
    for name, builts in groups.items():
        recipes = {built.recipe for built in builts}
        if len({serial.fingerprint(recipe) for recipe in recipes}) > 1:
            places = " and ".join(sorted(recipe.position("").file for recipe in recipes))
            raise PackageError(f"{places} give different recipes the name {name!r}. Rename one")
    return [(builts[0].recipe, builts) for builts in groups.values()]


def _add_recipe(files: dict[str, bytes], recipe: Recipe, builts: list[Built]) -> dict[str, Any]:
    text, checked = f"recipes/{recipe.stem}.yaml" if recipe.text else None, f"recipes/{recipe.stem}.json"
    if text:  # a recipe made from a program has no YAML
        files[text] = recipe.text.encode()
    files[checked] = _json(serial.to_json(recipe))
    return {
        "name": recipe.name,
        "text": text,
        "checked": checked,
        "signature": encode(signature_of(recipe)),
        "kernels": [_add_kernel(files, built) for built in builts],
    }


def _add_kernel(files: dict[str, bytes], built: Built) -> dict[str, Any]:
    binary = binary_of(built)
    launch = _json(encode(binary.launch))
    mark = sha256(built.sha256.encode() + launch)[:8]  # plans that differ in a minor field share a label
    stem = f"kernels/{built.recipe.stem}/{binary.target}-{binary.backend}-{built.plan.label}-{mark}"
    paths = {"binary": stem + built.binary.suffix, "source": f"{stem}.py", "launch": f"{stem}.json"}
    files.update({paths["binary"]: binary.read(), paths["source"]: built.source.read_bytes(), paths["launch"]: launch})
    return paths | {
        "target": binary.target,
        "backend": binary.backend,
        "plan": built.plan.label,
        "stages": built.plan.stages,
        "evidence": binary.evidence,
        "untried": binary.untried,
        "driver": binary.driver,
        "tuned": encode(binary.tuned),
        "sha256": built.sha256,
        "launch_sha256": sha256(launch),
    }


def _json(value: Any, indent: int | None = None) -> bytes:
    return json.dumps(value, sort_keys=True, indent=indent).encode() + b"\n"
