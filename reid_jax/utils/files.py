"""Writing files so that a kill leaves the old version or the new one, and naming them by content."""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import platformdirs

from reid_jax.errors import ReidError

SPARE_BYTES = 10**9


def cache_folder(kind: str) -> Path:
    """The folder for one kind of file that can always be made again."""
    # Always a folder of our own, since clearing the cache deletes whatever is in it.
    folder = Path(os.environ.get("REID_CACHE_DIR") or platformdirs.user_cache_dir()).expanduser() / "reid_jax" / kind
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ReidError(f"The cache {folder} cannot be written to. Set REID_CACHE_DIR to a folder that can.")
    return folder


def cache_array(path: Path, array: np.ndarray, folder_bytes: int) -> None:
    """Saves an array if there is room, evicting the least recently used to keep its folder within `folder_bytes`."""
    with contextlib.suppress(OSError):  # A cache must neither fill the disk nor cost anyone their result.
        size = array.nbytes
        if size >= min(folder_bytes, shutil.disk_usage(path.parent).free - SPARE_BYTES):
            return
        entries = {entry: entry.stat() for entry in path.parent.glob("*.npy")}
        for entry in sorted(entries, key=lambda entry: -entries[entry].st_mtime_ns):
            size += entries[entry].st_size
            if size > folder_bytes:
                entry.unlink()
        with replacing(path) as file:
            np.lib.format.write_array(file, array, version=(2, 0), allow_pickle=False)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that takes `path`'s place only once it is complete and on disk."""
    with _partial(path, Path.touch) as partial:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)


def full_path(name: str | Path) -> str:
    """The absolute path that names an image, however it was reached. A link to a file keeps its own name."""
    path = Path(name).expanduser()
    return str(path.parent.resolve() / path.name)


def output_file(name: str | Path, *suffixes: str) -> Path:
    """Checks an output's suffix and makes its folder, so that a bad name fails before the work and not after it."""
    path = Path(name).expanduser()
    if path.suffix.lower() not in suffixes or path.is_dir():
        choices = " or ".join(filter(None, (", ".join(suffixes[:-1]), suffixes[-1])))
        raise ReidError(f"Cannot write {name}. Give a file that ends in {choices}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def require_new_folder(name: str | Path) -> Path:
    folder = Path(name).expanduser()
    remove_abandoned(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ReidError(f"{name} is not empty. Choose a new folder.")
    return folder


@contextlib.contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """A folder that takes the place of `path`, which must be absent or empty, only once it is complete."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with _partial(path, Path.mkdir) as partial:
        yield partial
        partial.replace(path)


def remove_abandoned(folder: Path) -> None:
    """Removes the partial files and folders of killed processes. A living writer holds a lock on its own."""
    for partial in folder.glob(f"*.{'[0-9a-f]' * 8}.partial"):
        with contextlib.suppress(OSError), _flocked(partial, fcntl.LOCK_NB) as is_ours:
            if is_ours:
                _remove(partial)


@contextlib.contextmanager
def _partial(path: Path, make: Callable[[Path], None]) -> Iterator[Path]:
    """A locked temporary file or folder beside `path`. It is removed at the end, unless it has been renamed."""
    remove_abandoned(path.parent)
    with contextlib.ExitStack() as stack:
        partial = None
        while not (partial and partial.exists()):  # Until it is locked, another process may take it for abandoned.
            partial = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.partial")
            make(partial)
            stack.callback(_remove, partial)
            with contextlib.suppress(FileNotFoundError):
                stack.enter_context(_flocked(partial))
        yield partial


@contextlib.contextmanager
def _flocked(path: Path, flags: int = 0) -> Iterator[bool]:
    """Locks a file or folder, and yields whether that succeeded. Some file systems have no locks."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        is_locked = False
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
            is_locked = True
        yield is_locked
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))  # A file's name need not be UTF-8.


def write_json(path: Path, document: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(document, indent=1, ensure_ascii=False).encode() + b"\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ReidError(f"{path} is damaged: {error}. Restore it from a copy.") from error


def digest(content: bytes) -> int:
    """64 bits that stand for `content`. Run folders store them, so the function must never change."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "big")


def fingerprint(*parts: object) -> str:
    """A short name for some JSON-like values."""
    return f"{digest(json.dumps(parts, sort_keys=True).encode()):016x}"
