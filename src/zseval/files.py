"""Where zseval keeps its files; reading a user's text, and writing a file whole."""

import hashlib
import logging
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import charset_normalizer
import platformdirs

from zseval.errors import InputError, ZsevalError, first_line

log = logging.getLogger(__name__)


def home() -> Path:
    """The folder that holds downloaded data and the cache."""
    return Path(os.environ.get("ZSEVAL_HOME") or platformdirs.user_cache_dir("zseval")).expanduser()


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Put the file's name before whatever is wrong with it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"Cannot read {name}: {reason}. Check the path.") from error


def read_text(path: Path, encoding: str | None = None) -> str:
    allowed = [encoding.removesuffix("-sig")] if encoding else ["utf_8", "utf_16", "cp1252"]
    match = charset_normalizer.from_bytes(
        path.read_bytes(), cp_isolation=allowed, threshold=1, preemptive_behaviour=False
    ).best()
    if match is None:
        tried = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise InputError(
            f"it does not read as {tried}. Save it as UTF-8, or give --encoding a name that "
            "Python knows, such as cp1250."
        )
    if match.encoding == "cp1252" and not encoding:
        log.warning("Reading %s as Windows-1252. If that is wrong, give --encoding.", path)
    return str(match)


def write_whole(path: Path, content: bytes) -> None:
    """A failed write leaves any older file as it was."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        reason = error.strerror or first_line(error)
        raise ZsevalError(
            f"Cannot write {path}: {reason}. Free some space or pick another."
        ) from error


def is_name(source: object) -> bool:
    """Whether a user means something built in, and not a file."""
    return isinstance(source, str) and not Path(source).suffix and os.sep not in source
