"""Atomic writes, and locks between processes. The system releases a lock if its holder is killed."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

_POLL_SECONDS = 0.005  # a lock is held only while a few small files are written


def write_atomically(path: Path, data: bytes, *, durable: bool = False) -> None:
    """Writes a temporary file and renames it, so that a kill or a full disk leaves the old file as it was.

    `durable` calls fsync first, so that a power cut does too. That is slow, and needless for what a build can remake.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with temporary.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # name the file that the caller asked for
    finally:
        temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds an exclusive lock on a folder, which leaves no file behind, or on a file, which is made if it is missing.

    Prefer a file where one may be left: NFS can lock a file between hosts, but not a folder.
    """
    import filelock  # slow to import, and only writers need it

    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o666)
    try:
        filelock.lock_descriptor(descriptor, poll_interval=_POLL_SECONDS)
        yield
    finally:
        os.close(descriptor)
