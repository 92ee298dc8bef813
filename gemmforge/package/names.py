"""What a package may be called."""

import keyword
import re
import sys

from packaging.version import InvalidVersion, Version

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*")
_LONGEST = 100
# pip would take the wheel for one of these, in any letter case: PyTorch, what it needs, and pip's own.
_DISTRIBUTIONS = re.compile(
    r"torch(gen|vision|audio)?|functorch|(pytorch_)?triton(_rocm)?|numpy|sympy|mpmath|networkx|jinja2|markupsafe|filelock"
    r"|fsspec|typing_extensions|cuda(_bindings|_pathfinder|_python|_toolkit)?|nvidia(_(cu|nccl|nv)\w+)?"
    r"|pip|setuptools|pkg_resources|wheel|packaging|gemmforge(_kernels)?",
    re.IGNORECASE,
)
# What `torch.ops` holds already.
_TAKEN = (
    *("Ellipsis", "NoneType"),
    *("aten", "prim", "prims", "quantized", "inductor", "higher_order", "profiler", "c10d"),
    *("load_library", "loaded_libraries", "import_module"),
)


class PackageError(ValueError):
    """Kernels that cannot be packed as asked."""


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or len(name) > _LONGEST:
        nearest = "_".join(re.findall(r"[A-Za-z0-9]+", name))[:_LONGEST]
        example = nearest if _NAME.fullmatch(nearest) else "my_kernels"
        raise PackageError(
            f"{name!r} cannot name a package. Use up to {_LONGEST} ASCII letters and digits, with single underscores "
            f"between them, and start with a letter: {example}"
        )
    if keyword.iskeyword(name) or name in sys.stdlib_module_names or name in _TAKEN or _DISTRIBUTIONS.fullmatch(name):
        raise PackageError(f"{name!r} is taken by Python, pip or PyTorch. Choose another name, such as my_{name}")


def check_version(version: str) -> str:
    """Gives its normal form."""
    try:
        return str(Version(version))
    except InvalidVersion:
        raise PackageError(f"{version!r} is not a version that pip accepts. Write one such as 1.2.0") from None
