"""The stored form of a run: run.json and two Parquet tables. docs/runs.md describes it."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from zseval.core import InputError, Record, ZsevalError, first_line

FORMAT_VERSION = 1
META_FILE = "run.json"
TABLE_FILES = ("items.parquet", "scores.parquet")

_TEXT = pa.large_string()
_ITEM_KEY = [("benchmark", _TEXT), ("item", pa.int32()), ("item_hash", _TEXT)]
ITEM_SCHEMA = pa.schema(
    [
        *_ITEM_KEY,
        *((name, _TEXT) for name in ("id", "group", "context", "question")),
        ("options", pa.list_(_TEXT)),
        ("gold", pa.int32()),
    ]
)
REQUEST_SCHEMA = pa.schema(
    [
        *_ITEM_KEY,
        *((name, _TEXT) for name in ("format", "view", "variant")),
        ("option", pa.int32()),
        *((name, _TEXT) for name in ("option_text", "context", "continuation")),
    ]
)


@dataclass(frozen=True)
class RunRecord:
    """One model's raw scores, and all that is needed to analyse them."""

    meta: Record
    items: pa.Table
    scores: pa.Table  # REQUEST_SCHEMA, then logprob, tokens and greedy


def is_run(folder: Path) -> bool:
    return (folder / META_FILE).is_file()


def check_not_finished(folder: Path) -> None:
    if is_run(folder):
        raise InputError(
            f"{folder} holds a finished run, which is never overwritten. Pick another folder or "
            "delete this one; cached scores are reused."
        )


def write_record(record: RunRecord, folder: Path) -> None:
    """A folder is a run once it has run.json, which arrives last, by a rename."""
    check_not_finished(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Staged inside the folder, since it may be a mount point and so cannot be renamed.
        with tempfile.TemporaryDirectory(dir=folder, prefix=".saving-") as name:
            staging = Path(name)
            for table, file in zip((record.items, record.scores), TABLE_FILES, strict=True):
                pq.write_table(table, staging / file, compression="zstd", write_page_checksum=True)
            (staging / META_FILE).write_text(json.dumps(record.meta, indent=2) + "\n", "utf-8")
            for file in (*TABLE_FILES, META_FILE):
                (staging / file).replace(folder / file)
    except OSError as error:
        raise ZsevalError(
            f"Cannot save the run in {folder}: {first_line(error)}. Free some space or pick "
            "another folder, then run again; cached scores are kept."
        ) from error


def read_record(folder: Path) -> RunRecord:
    if not is_run(folder):
        raise InputError(f"{folder} has no {META_FILE}. Give a folder that holds one run.")
    try:
        meta = json.loads((folder / META_FILE).read_bytes())
        version = meta["format_version"]
        if version > FORMAT_VERSION:
            raise InputError(
                f"{folder} is in format {version}, newer than this zseval. Upgrade it."
            )
        items, scores = (
            pq.ParquetFile(folder / file, page_checksum_verification=True).read()
            for file in TABLE_FILES
        )
        if len(scores) != meta["counts"]["requests"]:
            raise ValueError(f"its scores are not those that {META_FILE} describes")
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"The run in {folder} is damaged ({first_line(error)}). Restore it, or run it again."
        ) from error
    return RunRecord(meta, items, scores)


def run_folders(folder: Path) -> list[Path]:
    """The folder itself if it is a run; otherwise the runs directly inside it."""
    if is_run(folder):
        return [folder]
    return sorted(filter(is_run, folder.iterdir())) if folder.is_dir() else []
