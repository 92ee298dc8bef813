"""Writes the folder that Hugging Face `kernels` loads: build/VARIANT/, with one variant for each vendor."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from packaging.version import Version

from ..build.files import digest, sha256
from ..build.store import Built
from ..targets import Target
from .contents import package_files
from .names import PackageError, check_name, check_version

_BACKENDS = {"nvidia": "cuda", "amd": "rocm"}


def write_hub_folder(name: str, version: str, kernels: Sequence[Built], out: Path) -> Path:
    """Replaces OUT/hub/NAME/build as a whole, and leaves the rest of that folder, such as a README or .git, alone."""
    check_name(name)
    version = check_version(version)
    if len(name) < 2 or not kernels:
        raise PackageError("the Hugging Face layout needs a name of at least two characters, and a kernel")
    files = {}
    for vendor, backend in _BACKENDS.items():
        if own := [built for built in kernels if built.plan.target.vendor == vendor]:
            variant = _variant(name, version, backend, own)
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


def _variant(name: str, version: str, backend: str, kernels: list[Built]) -> dict[str, bytes]:
    # `kernels` loads several builds of one name side by side, and tells them apart by id.
    contents = {path: sha256(data) for path, data in package_files(name, version, name, kernels).items()}
    unique = f"_{name.lower()}_{backend}_{digest(contents)[:12]}"
    metadata = {
        "name": name.lower().replace("_", "-"),
        "id": unique,
        "version": Version(version).major,
        "license": "unknown",  # the recipes' author decides it
        "backend": {"type": backend, "archs": sorted({_architecture(built.plan.target) for built in kernels})},
        "python-depends": [],
    }
    return package_files(name, version, unique, kernels) | {"metadata.json": json.dumps(metadata, indent=2).encode()}


def _architecture(target: Target) -> str:
    """As `kernels` spells it: "9.0a", "8.6" or "gfx942"."""
    if target.vendor == "amd":
        return target.name
    digits = target.name.removeprefix("sm_").removesuffix("a")
    return f"{digits[:-1]}.{digits[-1]}{'a' * target.name.endswith('a')}"
