"""Where gemmforge is. Its data folders are inside the package once installed, and beside it in a checkout."""

import os
import sys
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
_ROOT = PACKAGE if (PACKAGE / "templates").is_dir() else PACKAGE.parent

TEMPLATES = _ROOT / "templates"
RECIPES = _ROOT / "recipes"


def python_path() -> str:
    """The PYTHONPATH with which a subprocess, in any folder, imports what this process does."""
    return os.pathsep.join(os.path.abspath(entry) for entry in [*sys.path, str(PACKAGE.parent)])
