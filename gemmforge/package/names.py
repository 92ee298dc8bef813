"""What a package may be called."""

import keyword
import re
import sys

from packaging.version import InvalidVersion, Version

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*")
_LONGEST = 100
# Packages that the wheel would hide, and what `torch.ops` holds already.
_TAKEN = (
    *("torch", "torchgen", "functorch", "triton", "numpy", "gemmforge", "Ellipsis", "NoneType"),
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
    if keyword.iskeyword(name) or name in sys.stdlib_module_names or name in _TAKEN:
        raise PackageError(f"{name!r} is taken by Python or PyTorch. Choose another name, such as {name}_kernels")


def check_version(version: str) -> str:
    """Gives its normal form."""
    try:
        return str(Version(version))
    except InvalidVersion:
        raise PackageError(f"{version!r} is not a version that pip accepts. Write one such as 1.2.0") from None
