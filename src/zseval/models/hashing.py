"""Hash a model's files, and read no large one again while it is unchanged."""

import hashlib
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from zseval.errors import ZsevalError
from zseval.files import home, sha256, write_whole

SMALLEST_REMEMBERED = 1 << 20  # bytes
SETTLED_SECONDS = 2  # within a coarse clock's tick, a second write would leave the same times


def hashes_folder() -> Path:
    return home() / "file-hashes"


def _stamp(path: Path) -> str:
    # The change time moves on every write, even where a tool puts the modification time back.
    stat = path.stat()
    facts = (path.resolve(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    return sha256(repr(facts).encode())


def _read_and_hash(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _file_hash(path: Path) -> bytes:
    stat = path.stat()
    if stat.st_size < SMALLEST_REMEMBERED or time.time() - stat.st_ctime < SETTLED_SECONDS:
        return _read_and_hash(path)
    note = hashes_folder() / _stamp(path)
    with suppress(OSError):
        if len(digest := note.read_bytes()) == hashlib.sha256().digest_size:
            return digest
    digest = _read_and_hash(path)
    with suppress(ZsevalError):  # a read-only home costs only time
        write_whole(note, digest)
    return digest


def files_hash(paths: Iterable[Path]) -> str:
    files = sorted(filter(Path.is_file, set(paths)))
    return "sha256:" + sha256(b"".join(path.name.encode() + _file_hash(path) for path in files))
