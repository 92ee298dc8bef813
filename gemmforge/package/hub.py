"""Writes the folder that Hugging Face `kernels` loads: build/VARIANT/, with one variant for each vendor."""

import base64
import hashlib
import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from packaging.version import Version

from ..build.files import digest, sha256
from ..build.store import Built
from ..recipe.chain import Chain
from ..targets import Target
from .contents import package_files
from .names import PackageError, check_name, check_version
from .project import NO_PROJECT, Project

_BACKENDS = {"nvidia": "cuda", "amd": "rocm"}


def check_hub_name(name: str) -> None:
    check_name(name)
    if len(name) < 2:
        raise PackageError("the Hugging Face layout needs a name of at least two characters")


def write_hub_folder(
    name: str,
    version: str,
    kernels: Sequence[Built],
    out: Path,
    project: Project = NO_PROJECT,
    chains: Sequence[Chain] = (),
) -> Path:
    """Replaces OUT/hub/NAME/build as a whole, and leaves the rest of that folder, such as a README or .git, alone."""
    check_hub_name(name)
    version = check_version(version)
    if not kernels:
        raise PackageError("there are no kernels to pack")
    files = {}
    for vendor, backend in _BACKENDS.items():
        if own := [built for built in kernels if built.plan.target.vendor == vendor]:
            variant = _variant(name, version, backend, own, project, chains)
            files.update({f"torch-{backend}/{path}": data for path, data in variant.items()})
    folder = out.absolute() / "hub" / name
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{name}.lock")), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        for path, data in files.items():
            file = Path(scratch, "new", path)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
        if (folder / "build").exists():
            shutil.move(folder / "build", Path(scratch, "old"))
        Path(scratch, "new").rename(folder / "build")
    return folder


def _variant(
    name: str, version: str, backend: str, kernels: list[Built], project: Project, chains: Sequence[Chain]
) -> dict[str, bytes]:
    # `kernels` loads several builds of one name side by side, and tells them apart by id.
    contents = {path: sha256(data) for path, data in package_files(name, version, name, kernels, chains).items()}
    unique = f"_{name.lower()}_{backend}_{digest(contents)[:12]}"
    files = package_files(name, version, unique, kernels, chains)
    hashes = {path: base64.b64encode(hashlib.sha256(data).digest()).decode() for path, data in files.items()}
    licence = project.get("License-Expression", "License") or ""
    metadata = {
        "name": name.lower().replace("_", "-"),
        "id": unique,
        "version": Version(version).major,
        "license": licence if len(licence.splitlines()) == 1 else "unknown",
        "backend": {"type": backend, "archs": sorted({_architecture(built.plan.target) for built in kernels})},
        "python-depends": [],
        "digest": {"algorithm": "sha256", "files": hashes},
    }
    return files | {"metadata.json": json.dumps(metadata, indent=2).encode()}


def _architecture(target: Target) -> str:
    """As `kernels` spells it: "9.0a" or "gfx942". Without the "a", "8.0" would promise 8.6 and 8.9 too."""
    if target.vendor == "amd":
        return target.name
    digits = target.name.removeprefix("sm_").removesuffix("a")
    return f"{digits[:-1]}.{digits[-1]}a"
