"""Write a run's folder whole and only once; read it, and refuse it if it is damaged."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import filelock
import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from zseval.errors import InputError, ZsevalError, first_line
from zseval.files import sha256
from zseval.runs.migrations import migrated_info, migrated_scores
from zseval.runs.schema import FORMAT_VERSION, RunInfo, RunRecord

INFO_FILE = "run.json"
ITEMS_FILE, SCORES_FILE = TABLE_FILES = ("items.parquet", "scores.parquet")
_HASHES = "table_sha256"  # a key of run.json that describes the files, not the run
_LOCK_FILE = ".saving.lock"


def is_run(folder: Path) -> bool:
    return (folder / INFO_FILE).is_file()


def _check_not_finished(folder: Path) -> None:
    if is_run(folder):
        raise InputError(
            f"{folder} holds a finished run, which is never overwritten. Pick another folder or "
            "delete this one; cached scores are reused."
        )


def write_record(record: RunRecord, folder: Path) -> None:
    """A folder is a run once it has run.json, which arrives last, by a rename."""
    _check_not_finished(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Staged inside the folder, since it may be a mount point and so cannot be renamed.
        with tempfile.TemporaryDirectory(dir=folder, prefix=".saving-") as name:
            _write_files(record, Path(name))
            with filelock.FileLock(folder / _LOCK_FILE):
                _check_not_finished(folder)
                for file in (*TABLE_FILES, INFO_FILE):
                    Path(name, file).replace(folder / file)
    except OSError as error:
        raise ZsevalError(
            f"Cannot save the run in {folder}: {first_line(error)}. Free some space or pick "
            "another folder, then run again; cached scores are kept."
        ) from error
    finally:
        if is_run(folder):  # which now turns every writer away
            with suppress(OSError):
                (folder / _LOCK_FILE).unlink()


def _write_files(record: RunRecord, folder: Path) -> None:
    for table, file in zip((record.items, record.scores), TABLE_FILES, strict=True):
        pq.write_table(table, folder / file, compression="zstd", write_page_checksum=True)
    hashes = {file: sha256((folder / file).read_bytes()) for file in TABLE_FILES}
    text = json.dumps({**record.info, _HASHES: hashes}, indent=2)
    (folder / INFO_FILE).write_text(text + "\n", "utf-8")


@contextmanager
def _blamed(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise InputError(
            f"The run in {path.parent} is damaged. {path.name}: {fault}. Restore that file, or "
            "run the model again into another folder."
        ) from error


def _read_info(path: Path) -> tuple[RunInfo, dict[str, str]]:
    stored = json.loads(path.read_bytes())
    if (version := stored["format_version"]) > FORMAT_VERSION:
        raise InputError(
            f"{path.parent} is in format {version}, newer than this zseval. Upgrade it."
        )
    hashes = {file: stored[_HASHES][file] for file in TABLE_FILES} if version > 1 else {}
    info = migrated_info({key: value for key, value in stored.items() if key != _HASHES})
    msgspec.convert(info, RunInfo)  # only to check: its result would lack the templates' strings
    return cast(RunInfo, info), hashes


def _read_table(path: Path, expected_hash: str | None) -> pa.Table:
    content = path.read_bytes()
    if expected_hash not in (None, sha256(content)):
        raise ValueError(f"it is not the file that {INFO_FILE} describes")
    return pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()


def _distinct(table: pa.Table, *columns: str) -> set[tuple[Any, ...]]:
    rows = table.group_by(list(columns)).aggregate([])
    return set(zip(*(rows[column].to_pylist() for column in columns), strict=True))


def _check_items_fit(info: RunInfo, items: pa.Table) -> None:
    if Counter(items["benchmark"].to_pylist()) != {
        b["name"]: b["items"] for b in info["benchmarks"]
    }:
        raise ValueError(f"its items are not those that {INFO_FILE} describes")


def _check_scores_fit(info: RunInfo, items: pa.Table, scores: pa.Table) -> None:
    pairs = {(template["benchmark"], template["format"]) for template in info["templates"]}
    if (
        len(scores) != info["counts"]["requests"]
        or _distinct(scores, "benchmark", "format") != pairs
    ):
        raise ValueError(f"its scores are not those that {INFO_FILE} describes")
    key = ("benchmark", "item", "item_hash")
    if _distinct(scores, *key) != _distinct(items, *key):
        raise ValueError(f"it and {ITEMS_FILE} hold different items")


def read_record(folder: Path) -> RunRecord:
    if not is_run(folder):
        raise InputError(f"{folder} has no {INFO_FILE}. Give a folder that holds one run.")
    with _blamed(folder / INFO_FILE):
        info, hashes = _read_info(folder / INFO_FILE)
    # Format 1 has no hashes, so the tables are also checked against their description.
    with _blamed(folder / ITEMS_FILE):
        items = _read_table(folder / ITEMS_FILE, hashes.get(ITEMS_FILE))
        _check_items_fit(info, items)
    with _blamed(folder / SCORES_FILE):
        scores = migrated_scores(_read_table(folder / SCORES_FILE, hashes.get(SCORES_FILE)))
        _check_scores_fit(info, items, scores)
    return RunRecord(info, items, scores, folder)
