"""Fetch and read the catalog's files from the Hub."""

import logging
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from zseval.errors import DownloadError, InputError, first_line
from zseval.files import sha256
from zseval.tasks.benchmark import content_hash
from zseval.tasks.catalog import CatalogEntry, HubFile
from zseval.tasks.catalog_readers import json_lines
from zseval.tasks.download import is_allowed, not_allowed
from zseval.types import Item

log = logging.getLogger(__name__)


class HubItems(NamedTuple):
    items: list[Item]
    sha256: str  # of the file
    is_altered: bool


def items_digest(items: Iterable[Item]) -> str:
    """Hash the items' content, which stays the same however their file is written."""
    return sha256("".join(map(content_hash, items)).encode())[:32]


def _read(path: Path, file: HubFile, entry: CatalogEntry) -> list[Item]:
    """Read the file's items, or raise a ValueError that completes "The file ..."."""
    try:
        is_json = path.suffix == ".jsonl"
        rows = json_lines(path) if is_json else pq.ParquetFile(path).read().to_pylist()
        items = entry.read_rows(rows)
    except (pa.ArrowException, OSError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"does not read as {entry.title} ({first_line(error)})") from error
    if len(items) != file.items:
        raise ValueError(f"has {len(items):,} items, not {file.items:,}")
    return items


def _fetch(file: HubFile, entry: CatalogEntry, target: Path) -> None:
    """Download the file at its pinned revision or else at main, and keep it only if it reads."""
    import huggingface_hub as hub  # slow to import, and seldom needed

    where: dict[str, Any] = {"repo_type": "dataset", "endpoint": os.environ.get("HF_ENDPOINT")}
    url = hub.hf_hub_url(file.repository, file.file, revision=file.revision, **where)
    target.parent.mkdir(parents=True, exist_ok=True)
    if not is_allowed(url):
        raise _download_error(file, url, target, [not_allowed(url)])
    failures = []
    for revision in (file.revision, "main"):
        log.info("Downloading %s from %s at %s", file.file, file.repository, revision[:7])
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".download-") as scratch:
            try:
                download = hub.hf_hub_download(
                    file.repository, file.file, revision=revision, local_dir=scratch, **where
                )
                _read(Path(download), file, entry)
            except Exception as error:  # those of whichever HTTP library it uses, among others
                failures.append(f"{revision[:7]}: {first_line(error)[:100]}")
            else:
                Path(download).replace(target)
                return
    raise _download_error(file, url, target, failures)


def _download_error(file: HubFile, url: str, target: Path, failures: list[str]) -> DownloadError:
    return DownloadError(
        f"Could not download {file.path} ({'; '.join(failures)}).\n"
        f"Save {url} as {target}, or name a folder that has it with --data-dir."
    )


def hub_items(file: HubFile, entry: CatalogEntry, folder: Path) -> HubItems:
    """Read the file's items from the data folder, after fetching it if it is absent."""
    path = folder / file.path
    if not path.exists():
        _fetch(file, entry, path)
    try:
        items = _read(path, file, entry)
    except ValueError as error:
        raise InputError(
            f"{path} {error}. Delete it and zseval fetches it again. To score a changed file, "
            "pass it with -b."
        ) from error
    is_altered = items_digest(items) != file.digest
    if is_altered:
        log.warning("The items in %s differ from those that zseval was checked on.", path)
    return HubItems(items, sha256(path.read_bytes()), is_altered)
