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
from .contents import by_recipe, package_files
from .names import check_name, check_version

# A wheel holds no code for the host's CPU, but its runtime finds the GPU's driver only on Linux.
_PLATFORMS = ("manylinux2014_aarch64", "manylinux2014_x86_64")
_EARLIEST_ZIP_TIME = (1980, 1, 1, 0, 0, 0)
_UNIX = 3


def write_wheel(name: str, version: str, kernels: Sequence[Built], out: Path) -> Path:
    check_name(name)
    version = check_version(version)
    files = {f"{name}/{path}": data for path, data in package_files(name, version, name, kernels).items()}
    info = f"{name}-{version}.dist-info"
    files[f"{info}/METADATA"] = _metadata(name, version, kernels).encode()
    files[f"{info}/WHEEL"] = _wheel_file().encode()
    files[f"{info}/RECORD"] = _record(files, f"{info}/RECORD").encode()
    path = out.absolute() / "wheels" / f"{name}-{version}-py3-none-{'.'.join(_PLATFORMS)}.whl"
    write_atomically(path, _zip(files))
    return path


def _metadata(name: str, version: str, kernels: Sequence[Built]) -> str:
    targets = sorted({built.plan.target.name for built in kernels})
    fields = [
        "Metadata-Version: 2.1",
        f"Name: {name}",
        f"Version: {version}",
        f"Summary: Fused GEMM kernels for {', '.join(targets)}",
        "Requires-Python: >=3.11",
        "Requires-Dist: torch>=2.11",
        "Classifier: Environment :: GPU",
        "Classifier: Operating System :: POSIX :: Linux",
        "Classifier: Typing :: Typed",
        "Description-Content-Type: text/plain",
    ]
    recipes = [f"{recipe.name}: {' '.join(recipe.doc.split())}".removesuffix(": ") for recipe, _ in by_recipe(kernels)]
    usage = f"Run `python -m {name}` to list the kernels and check them on the local GPU."
    return "\n".join([*fields, "", usage, "", *recipes, ""])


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
