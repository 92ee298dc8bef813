"""Which compilers this host has, found without importing them."""

import functools
import importlib.metadata
import importlib.util
from dataclasses import dataclass
from pathlib import Path

from ..paths import PACKAGE
from ..plan.plan import Plan
from ..targets import Backend
from .files import digest, sha256


@dataclass(frozen=True)
class Compiler:
    distribution: str
    module: str
    series: tuple[str, ...]  # the minor versions that work, as in pyproject.toml
    other_distributions: tuple[str, ...] = ()  # of the same module

    @property
    def installed(self) -> str | None:
        return self.registered[1] if self.registered and _importable(self.module) else None

    @property
    def registered(self) -> tuple[str, str] | None:
        """The distribution and version that pip knows of, whether or not its files are there."""
        names = (self.distribution, *self.other_distributions)
        return next(((name, version) for name in names if (version := _version(name))), None)

    @property
    def usable(self) -> str | None:
        """Its version, if that is one that works. A GPU host may have an older triton that came with torch."""
        version = self.installed
        return version if version and ".".join(version.split(".")[:2]) in self.series else None

    @property
    def requirement(self) -> str:
        return f"{self.distribution} {' or '.join(self.series)}"


COMPILERS: dict[Backend, Compiler] = {
    "cutedsl": Compiler("nvidia-cutlass-dsl", "cutlass", ("4.8", "4.9")),
    "gluon": Compiler("triton", "triton", ("3.8", "3.9"), ("triton-rocm", "pytorch-triton-rocm", "pytorch-triton")),
}
# Has `preload` and `compile_source`. Workers import it by name.
DRIVER = "gemmforge.backends.compile"


def compiler_version(backend: Backend) -> str | None:
    """None where this host cannot compile for the backend."""
    return COMPILERS[backend].usable


def version_for(plan: Plan) -> str | None:
    """The versions of the tools that compile the plan. For sm_110a, CuTeDSL's PTX is assembled by triton's ptxas."""
    version = compiler_version(plan.backend)
    if version and (plan.backend, plan.target.name) == ("cutedsl", "sm_110a"):
        return f"{version} with triton {COMPILERS['gluon'].installed}"
    return version


@functools.cache
def driver_digest() -> str:
    """A hash of our code that calls the compilers, since a change to it can change a binary."""
    return digest([sha256(path.read_bytes()) for path in sorted((PACKAGE / "backends").glob("compile*.py"))])


def nvidia_tool(name: str) -> Path:
    """`cuobjdump` or `nvdisasm`, which come with triton."""
    spec = importlib.util.find_spec("triton")
    path = Path(spec.origin).parent / "backends" / "nvidia" / "bin" / name if spec and spec.origin else None
    if path is None or not path.exists():
        raise FileNotFoundError(f"{name} was not found. It comes with {COMPILERS['gluon'].requirement}.")
    return path


@functools.cache
def _version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except ImportError:
        return None


@functools.cache
def _importable(module: str) -> bool:
    """What an uninstall leaves of a package's folder is still found, as a namespace."""
    spec = importlib.util.find_spec(module)
    return bool(spec and spec.origin)
