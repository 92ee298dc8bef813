"""Hashes, and JSON files with a checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest(*values: Any) -> str:
    """A hash of JSON values, the same in every process."""
    return sha256(json.dumps(values, sort_keys=True).encode())


def seal(content: Any, version: int) -> bytes:
    """JSON with a format version and a checksum, since damage may leave a file that still parses."""
    return json.dumps({"format": version, "checksum": digest(content), "content": content}, sort_keys=True).encode()


def unseal(path: Path, version: int) -> Any:
    """What `seal` was given, or None if the file is missing, damaged or of another format."""
    try:
        sealed = json.loads(path.read_bytes())
        sound = sealed["format"] == version and sealed["checksum"] == digest(sealed["content"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return sealed["content"] if sound else None
