"""Where zseval keeps its files; reading a user's text, and writing a file whole."""

import hashlib
import logging
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath

import platformdirs

from zseval.errors import InputError, ZsevalError, first_line

log = logging.getLogger(__name__)

GZIP_SUFFIX = ".gz"
_ENCODING_FIX = "Save it as UTF-8, or give --encoding a name that Python knows, such as cp1250."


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
        error.args = (f"{name}: {error}",)
        raise
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"Cannot read {name}: {reason}. Check the path.") from error


def read_text(path: Path, encoding: str | None = None) -> str:
    data = path.read_bytes()
    if encoding or not data:
        try:
            return data.decode(encoding or "utf-8").removeprefix("\ufeff")
        except (LookupError, UnicodeError) as error:
            raise InputError(f"it does not read as {encoding}. {_ENCODING_FIX}") from error
    from bs4 import UnicodeDammit  # slow to import, which --help should not wait for

    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    used = decoded.original_encoding or "utf-8"
    if decoded.contains_replacement_characters or not used.startswith(("utf-", "windows-1252")):
        raise InputError(f"it does not read as UTF-8, UTF-16 or Windows-1252. {_ENCODING_FIX}")
    if used == "windows-1252":
        log.warning("Reading %s as Windows-1252. If that is wrong, give --encoding.", path)
    return decoded.unicode_markup or ""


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


def unpacked_name(path: PurePath) -> PurePath:
    """Give quiz.csv for both quiz.csv and quiz.csv.gz."""
    return PurePath(path.stem if path.suffix.lower() == GZIP_SUFFIX else path.name)
