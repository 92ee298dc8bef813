"""Writes a wheel. The same name, version and kernels give the same bytes."""

import base64
import csv
import hashlib
import io
import stat
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..build.store import Built
from ..files import write_atomically
from ..recipe.chain import Chain
from .contents import package_files, public_sources
from .names import check_name, check_version
from .project import NO_PROJECT, Project

# A wheel holds no code for the host's CPU, but its runtime finds the GPU's driver only on Linux.
_PLATFORMS = ("manylinux2014_aarch64", "manylinux2014_x86_64")
_EARLIEST_ZIP_TIME = (1980, 1, 1, 0, 0, 0)
_UNIX = 3
_CLASSIFIERS = ("Environment :: GPU", "Operating System :: POSIX :: Linux", "Typing :: Typed")


def write_wheel(
    name: str,
    version: str,
    kernels: Sequence[Built],
    out: Path,
    project: Project = NO_PROJECT,
    chains: Sequence[Chain] = (),
) -> Path:
    check_name(name)
    version = check_version(version)
    files = {f"{name}/{path}": data for path, data in package_files(name, version, name, kernels, chains).items()}
    stem = f"{name.lower()}-{version}"  # the normal form, which PyPI insists on
    info = f"{stem}.dist-info"
    files.update({f"{info}/licenses/{path}": data for path, data in project.licence_files.items()})
    files[f"{info}/METADATA"] = _metadata(name, version, kernels, project, chains).encode()
    files[f"{info}/WHEEL"] = _wheel_file().encode()
    files[f"{info}/RECORD"] = _record(files, f"{info}/RECORD").encode()
    path = out.absolute() / "wheels" / f"{stem}-py3-none-{'.'.join(_PLATFORMS)}.whl"
    write_atomically(path, _zip(files))
    return path


def _metadata(name: str, version: str, kernels: Sequence[Built], project: Project, chains: Sequence[Chain]) -> str:
    targets = sorted({built.plan.target.name for built in kernels})
    defaults = {
        "Metadata-Version": "2.1",
        "Name": name,
        "Version": version,
        "Summary": f"Fused GEMM kernels for {', '.join(targets)}",
        "Description-Content-Type": "text/plain",
    }
    headers = [
        *((key, project.get(key) or value) for key, value in defaults.items()),
        *((key, value) for key, value in project.headers if key not in defaults),
        ("Requires-Python", ">=3.11"),
        ("Requires-Dist", "torch>=2.11"),
        *(("Classifier", value) for value in _CLASSIFIERS),
    ]
    # Indented, a further line continues its header, and cannot start another.
    fields = [f"{key}: " + "\n        ".join(line.strip() for line in value.splitlines()) for key, value in headers]
    recipes = [
        f"{recipe.name}: {' '.join(recipe.doc.split())}".removesuffix(": ")
        for recipe in public_sources(kernels, chains)
    ]
    usage = f"Run `python -m {name}` to list the kernels and check them on the local GPU."
    return "\n".join([*fields, "", project.readme or "\n".join([usage, "", *recipes, ""])])


def _wheel_file() -> str:
    tags = [f"Tag: py3-none-{platform}" for platform in _PLATFORMS]
    return "\n".join(["Wheel-Version: 1.0", "Generator: gemmforge", "Root-Is-Purelib: false", *tags, ""])


def _record(files: Mapping[str, bytes], own_path: str) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for path, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        writer.writerow([path, f"sha256={digest}", len(data)])
    writer.writerow([own_path, "", ""])
    return text.getvalue()


def _zip(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, data in files.items():
            entry = zipfile.ZipInfo(path, _EARLIEST_ZIP_TIME)
            entry.create_system, entry.external_attr = _UNIX, (stat.S_IFREG | 0o644) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
