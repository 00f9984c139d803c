"""Write a run's folder whole and only once; read it, and refuse it if it is damaged."""

import json
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from zseval.errors import InputError, ZsevalError, first_line
from zseval.files import sha256
from zseval.kinds import SIDE_TABLES
from zseval.kinds.kind import SideTable
from zseval.kinds.windows import WINDOWS
from zseval.store.migrations import migrated_info, migrated_scores, migrated_windows
from zseval.store.record import FORMAT_VERSION, RunInfo, RunRecord

INFO_FILE = "run.json"
ITEMS_FILE = "items.parquet"
SCORES_FILE = "scores.parquet"
TABLE_FILES = (ITEMS_FILE, SCORES_FILE, *(table.file for table in SIDE_TABLES))
_HASHES = "table_sha256"  # a key of run.json that describes the files, not the run
_LOCK_FILE = ".saving.lock"
# A run is written into the first of these subfolders, which is then renamed to the second. From
# that one rename on it is the folder's run, and its files move up one by one.
_BEING_WRITTEN = ".saving-files"
_WRITTEN = ".saved"


def _path_of(folder: Path, file: str) -> Path:
    """Find one of a run's files, also if the process that saved it was killed before it moved."""
    waiting = folder / _WRITTEN / file
    return waiting if waiting.exists() else folder / file


def is_run(folder: Path) -> bool:
    return _path_of(folder, INFO_FILE).is_file()


def _move_into_place(folder: Path) -> None:
    written = folder / _WRITTEN
    if not written.exists():
        return
    for file in (*TABLE_FILES, INFO_FILE):
        if (written / file).exists():
            (written / file).replace(folder / file)
    written.rmdir()


def _check_is_free(folder: Path, replacing: RunInfo | None) -> None:
    """Refuse a folder that holds a run, unless that is the very one to be replaced."""
    if is_run(folder):
        if replacing is not None and _is_same_run(read_info(folder), replacing):
            return
        raise InputError(
            f"{folder} holds a finished run, which is never overwritten. Pick another folder or "
            "delete this one; cached scores are reused."
        )


def _is_same_run(first: RunInfo, second: RunInfo) -> bool:
    has_same_weights = first.model.weights == second.model.weights
    return has_same_weights and first.created == second.created and first.plan == second.plan


def write_record(record: RunRecord, folder: Path, replacing: RunInfo | None = None) -> None:
    """Write a run into `folder`. A kill at any moment leaves the earlier run or this one, whole.

    `replacing` describes the smaller sample of this run that the folder holds.
    """
    _check_is_free(folder, replacing)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / _LOCK_FILE):
            _check_is_free(folder, replacing)
            _move_into_place(folder)
            # Staged inside the folder, since it may be a mount point and so cannot be renamed.
            staged = folder / _BEING_WRITTEN
            shutil.rmtree(staged, ignore_errors=True)  # what a killed process left
            try:
                staged.mkdir()
                _write_files(record, staged)
                staged.rename(folder / _WRITTEN)
            finally:
                shutil.rmtree(staged, ignore_errors=True)
            _move_into_place(folder)
    except OSError as error:
        raise ZsevalError(
            f"Cannot save the run in {folder}: {first_line(error)}. Free some space or pick "
            "another folder, then run again; cached scores are kept."
        ) from error
    finally:
        # A run that nothing may replace turns every writer away, so the lock can go.
        if is_run(folder) and record.info.rounds is None:
            with suppress(OSError):
                (folder / _LOCK_FILE).unlink()


def _tables_by_file(record: RunRecord) -> dict[str, pa.Table]:
    tables = {ITEMS_FILE: record.items, SCORES_FILE: record.scores}
    for table in _side_tables_of(record.info):
        tables[table.file] = table.among(record.side_tables)
    return tables


def _write_files(record: RunRecord, folder: Path) -> None:
    tables = _tables_by_file(record)
    for file, table in tables.items():
        pq.write_table(table, folder / file, compression="zstd", write_page_checksum=True)
    hashes = {file: sha256((folder / file).read_bytes()) for file in tables}
    text = json.dumps({**record.info.as_json(), _HASHES: hashes}, indent=2)
    (folder / INFO_FILE).write_text(text + "\n", "utf-8")


@contextmanager
def _as_damage_to(path: Path) -> Iterator[None]:
    """Turn any failure to read this file into an error that names it."""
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


def _read_info(folder: Path) -> tuple[RunInfo, dict[str, str]]:
    """Read run.json: the run's description, and the hashes of its tables."""
    stored = json.loads(_path_of(folder, INFO_FILE).read_bytes())
    version = stored["format_version"]
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} is in format {version}, newer than this zseval. Upgrade it.")
    info = RunInfo.from_json(migrated_info(stored))
    files = [ITEMS_FILE, SCORES_FILE, *(table.file for table in _side_tables_of(info))]
    hashes = {file: stored[_HASHES][file] for file in files} if version > 1 else {}
    return info, hashes


def _side_tables_of(info: RunInfo) -> list[SideTable]:
    return [table for table in SIDE_TABLES if table.is_in(info.plan)]


def _read_table(path: Path, expected_hash: str | None) -> pa.Table:
    content = path.read_bytes()
    if expected_hash is not None and sha256(content) != expected_hash:
        raise ValueError(f"it is not the file that {INFO_FILE} describes")
    return pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()


def _distinct_rows(table: pa.Table, *columns: str) -> set[tuple[Any, ...]]:
    rows = table.group_by(list(columns)).aggregate([])
    return set(zip(*(rows[column].to_pylist() for column in columns), strict=True))


def _check_items_fit(info: RunInfo, items: pa.Table) -> None:
    described = {benchmark.name: benchmark.items for benchmark in info.plan.benchmarks}
    if Counter(items["benchmark"].to_pylist()) != described:
        raise ValueError(f"its items are not those that {INFO_FILE} describes")


def _check_scores_fit(info: RunInfo, items: pa.Table, scores: pa.Table, windows: pa.Table) -> None:
    described = {(template.benchmark, template.format) for template in info.plan.templates}
    found = _distinct_rows(scores, "benchmark", "format")
    # A text has one row of scores, and a request for each of its windows.
    request_count = len(scores) - len(_distinct_rows(windows, "benchmark", "item")) + len(windows)
    if request_count != info.counts.requests or found != described:
        raise ValueError(f"its scores are not those that {INFO_FILE} describes")
    item_key = ("benchmark", "item", "item_hash")
    if _distinct_rows(scores, *item_key) != _distinct_rows(items, *item_key):
        raise ValueError(f"it and {ITEMS_FILE} hold different items")


def read_info(folder: Path) -> RunInfo:
    """Read a run's description alone, which is far quicker than reading its tables."""
    with _as_damage_to(folder / INFO_FILE):
        info, _ = _read_info(folder)
    return info


def read_record(folder: Path) -> RunRecord:
    if not is_run(folder):
        raise InputError(f"{folder} has no {INFO_FILE}. Give a folder that holds one run.")
    with _as_damage_to(folder / INFO_FILE):
        info, hashes = _read_info(folder)
    # Format 1 has no hashes, so the tables are also checked against their description.
    with _as_damage_to(folder / ITEMS_FILE):
        items = _read_table(_path_of(folder, ITEMS_FILE), hashes.get(ITEMS_FILE))
        _check_items_fit(info, items)
    side_tables = {}
    for table in _side_tables_of(info):
        with _as_damage_to(folder / table.file):
            side_tables[table.name] = _read_table(_path_of(folder, table.file), hashes[table.file])
    if WINDOWS.name in side_tables:
        side_tables[WINDOWS.name] = migrated_windows(side_tables[WINDOWS.name])
    with _as_damage_to(folder / SCORES_FILE):
        scores = migrated_scores(
            _read_table(_path_of(folder, SCORES_FILE), hashes.get(SCORES_FILE))
        )
        _check_scores_fit(info, items, scores, WINDOWS.among(side_tables))
    return RunRecord(info, items, scores, folder, side_tables)
