"""Hash a model's files, and read no large one again while it is unchanged."""

import hashlib
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from zseval.errors import ZsevalError
from zseval.files import home, sha256, write_whole

_BLOCK_BYTES = 1 << 20
SMALLEST_REMEMBERED = 1 << 20  # bytes
# A file's times come from a coarse clock. A second write within one tick would leave them the
# same, so the hash of a file that has only just changed is not remembered.
SETTLED_SECONDS = 2


def hashes_folder() -> Path:
    return home() / "file-hashes"


def _version_of(path: Path) -> str:
    """A name for the file as it is now, which changes whenever it is written."""
    # The change time moves on every write, even where a tool puts the modification time back.
    stat = path.stat()
    facts = (path.resolve(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    return sha256(repr(facts).encode())


def _read_and_hash(path: Path) -> bytes:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.digest()


def _file_hash(path: Path) -> bytes:
    stat = path.stat()
    has_just_changed = time.time() - stat.st_ctime < SETTLED_SECONDS
    if stat.st_size < SMALLEST_REMEMBERED or has_just_changed:
        return _read_and_hash(path)
    remembered = hashes_folder() / _version_of(path)
    with suppress(OSError):
        digest = remembered.read_bytes()
        if len(digest) == hashlib.sha256().digest_size:
            return digest
    digest = _read_and_hash(path)
    with suppress(ZsevalError):  # A read-only home costs only time.
        write_whole(remembered, digest)
    return digest


def files_hash(paths: Iterable[Path]) -> str:
    """One hash of the names and contents of these files, wherever their folder is."""
    files = sorted(path for path in set(paths) if path.is_file())
    names_and_hashes = b"".join(path.name.encode() + _file_hash(path) for path in files)
    return "sha256:" + sha256(names_and_hashes)
