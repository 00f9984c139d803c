"""Finished scores in SQLite, so that running a command again resumes it."""

import hashlib
import json
import logging
import shutil
import sqlite3
import struct
import zlib
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from zseval.errors import ZsevalError
from zseval.files import home
from zseval.models.files.hashes import hashes_folder
from zseval.types import Score, TokenRequest

log = logging.getLogger(__name__)

SCORING_VERSION = 4  # raise it when a change to the engine corrects a score
LOCK_WAIT_SECONDS = 30.0
_KEYS_AT_ONCE = 900  # older builds of SQLite take 999 values in a statement
_VALUE = struct.Struct("<d?")
_SCHEMA = """
CREATE TABLE IF NOT EXISTS models (identity BLOB PRIMARY KEY, name TEXT);
CREATE TABLE IF NOT EXISTS scores (
    identity BLOB, request BLOB, value BLOB, checksum INTEGER, PRIMARY KEY (identity, request)
) WITHOUT ROWID;
"""


def cache_path() -> Path:
    return home() / "scores.sqlite"


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()


def _request_key(request: TokenRequest) -> bytes:
    content = array("q", (len(request.context), *request.tokens)).tobytes()
    if request.sketching:
        content += b"sketch" + (request.sketching.base or b"")
    return _digest(content)


def _packed(score: Score) -> bytes:
    by_token = zlib.compress(score.by_token, level=1) if score.by_token else b""
    return _VALUE.pack(score.logprob, score.greedy) + by_token


def _unpacked(value: bytes, index: int, request: TokenRequest) -> Score:
    logprob, greedy = _VALUE.unpack_from(value)
    by_token = zlib.decompress(value[_VALUE.size :]) if request.sketching else b""
    return Score(index, logprob, len(request.continuation), greedy, by_token)


class ScoreCache:
    """One model's scores. A cache that fails is set aside with a warning, and the run goes on."""

    def __init__(self, name: str, identity: Mapping[str, str]) -> None:
        """`identity` holds everything besides the token ids on which a score depends."""
        self._name = name
        self._identity = _digest(json.dumps([SCORING_VERSION, identity], sort_keys=True).encode())
        self._usable = True

    def read(self, requests: Sequence[TokenRequest]) -> list[Score]:
        """Give the scores that the cache has. A score's index is its request's."""
        if not self._usable:
            return []
        keys = [_request_key(request) for request in requests]
        rows: list[tuple[bytes, bytes, int]] = []
        with self._guard(), closing(self._connect()) as database:
            for first in range(0, len(keys), _KEYS_AT_ONCE):
                asked = keys[first : first + _KEYS_AT_ONCE]
                rows += database.execute(
                    "SELECT request, value, checksum FROM scores "
                    f"WHERE identity = ? AND request IN ({','.join('?' * len(asked))})",
                    [self._identity, *asked],
                )
        # SQLite does not notice a changed byte inside a value; the checksum does.
        stored = {
            key: value for key, value, checksum in rows if self._is_whole(key, value, checksum)
        }
        if damaged := len(rows) - len(stored):
            log.warning("%d cached scores are damaged and will not be used.", damaged)
        scores = []
        for index, request in enumerate(requests):
            if value := stored.get(keys[index]):
                scores.append(_unpacked(value, index, request))
        return scores

    def write(self, requests: Sequence[TokenRequest], scores: list[Score]) -> None:
        """Commit one batch."""
        if not self._usable:
            return
        rows = []
        for score in scores:
            key = _request_key(requests[score.index])
            value = _packed(score)
            rows.append((self._identity, key, value, self._checksum(key, value)))
        rows.sort()  # in the order of the table's keys, each of its pages is changed only once
        # Entering the connection itself makes the writes one transaction.
        with self._guard(), closing(self._connect()) as database, database:
            database.execute(
                "INSERT OR IGNORE INTO models VALUES (?, ?)", (self._identity, self._name)
            )
            database.executemany("INSERT OR REPLACE INTO scores VALUES (?, ?, ?, ?)", rows)

    def delete(self, requests: Iterable[TokenRequest]) -> None:
        """Remove scores that must not be used again. It is tried even if a write has failed."""
        rows = [(self._identity, _request_key(request)) for request in requests]
        if not rows:
            return
        with self._guard(), closing(self._connect()) as database, database:
            database.executemany("DELETE FROM scores WHERE identity = ? AND request = ?", rows)

    def _checksum(self, key: bytes, value: bytes) -> int:
        return zlib.crc32(self._identity + key + value)

    def _is_whole(self, key: object, value: object, checksum: object) -> bool:
        """Check a row. In a damaged file, even its types may be wrong."""
        if not isinstance(key, bytes) or not isinstance(value, bytes):
            return False
        return checksum == self._checksum(key, value)

    def _connect(self) -> sqlite3.Connection:
        cache_path().parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(cache_path(), LOCK_WAIT_SECONDS, isolation_level="IMMEDIATE")
        database.executescript(_SCHEMA)
        return database

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            if "disk is full" in str(error):
                raise ZsevalError(
                    f"The disk that holds {cache_path()} is full. Finished scores are kept: free "
                    "some space or set ZSEVAL_HOME, then run the same command again."
                ) from error
            self._usable = False
            log.warning(
                "Going on without the cache at %s (%s). `zseval cache --clear` resets it.",
                cache_path(),
                error,
            )


def cached_counts() -> list[tuple[str, int]]:
    """How many scores the cache holds for each model."""
    if not cache_path().exists():
        return []
    query = "SELECT name, count(*) FROM scores JOIN models USING (identity) GROUP BY 1 ORDER BY 1"
    try:
        with closing(sqlite3.connect(cache_path(), LOCK_WAIT_SECONDS)) as database:
            return database.execute(query).fetchall()
    except sqlite3.Error as error:
        raise ZsevalError(
            f"Cannot read {cache_path()} ({error}). `zseval cache --clear` resets it."
        ) from error


def clear_cache() -> None:
    for suffix in ("", "-journal"):
        Path(f"{cache_path()}{suffix}").unlink(missing_ok=True)
    shutil.rmtree(hashes_folder(), ignore_errors=True)
