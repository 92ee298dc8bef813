"""Reads a wheel's manifest. A recipe's launches are read on its first call, and a binary when it is first loaded."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import launch
from .binary import Binary, Tuned
from .codec import decode
from .graph import Graph
from .signature import Signature

if TYPE_CHECKING:
    from .function import Function

FORMAT = 1
FILE_NAME = "manifest.json"


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / FILE_NAME
    with _reading(path):
        manifest = json.loads(path.read_bytes())
        version = manifest["format"]
    if version != FORMAT:
        raise ImportError(f"{path} has format {version}, but this runtime reads {FORMAT}")
    return manifest


def load_functions(package_file: str) -> dict[str, Any]:
    """The functions of the package whose `__init__.py` this is, by name, registered as operators too."""
    from .link import link

    folder = Path(package_file).parent
    manifest = read_manifest(folder)
    with _reading(folder / FILE_NAME):
        functions = [function_of(folder, recipe) for recipe in manifest["recipes"]]
        graphs = [decode(Graph, graph) for graph in manifest.get("graphs", ())]
        namespace = manifest["namespace"]
    return link(functions, graphs, namespace)


def function_of(folder: Path, recipe: Mapping[str, Any]) -> Function:
    """`recipe` is an entry of the manifest."""
    from .function import Function  # which imports torch, as writing a manifest need not

    def binaries() -> list[Binary]:
        with _reading(folder / FILE_NAME):
            return [_binary(folder, kernel) for kernel in recipe["kernels"]]

    return Function(decode(Signature, recipe["signature"]), binaries)


def _binary(folder: Path, kernel: Mapping[str, Any]) -> Binary:
    return Binary(
        launch=launch.from_json(json.loads(_read(folder / kernel["launch"], kernel["launch_sha256"]))),
        target=kernel["target"],
        backend=kernel["backend"],
        image=functools.partial(_read, folder / kernel["binary"], kernel["sha256"]),
        tuned=tuple(decode(Tuned, box) for box in kernel["tuned"]),
        evidence=kernel["evidence"],
        label=kernel["plan"],
        untried=kernel["untried"],
        driver=kernel.get("driver", 0),
    )


def _read(path: Path, sha256: str) -> bytes:
    """A driver is given no length with an image, so a damaged one could crash the process."""
    with _reading(path):
        data = path.read_bytes()
        if hashlib.sha256(data).hexdigest() != sha256:
            raise ValueError("it does not match the manifest")
    return data


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        why = f"it has no {error}" if isinstance(error, KeyError) else getattr(error, "strerror", error)
        raise RuntimeError(f"{path} is damaged: {why}. Install the package again.") from error
