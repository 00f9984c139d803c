"""Name run folders, and find the runs in them."""

import re
import secrets
import tempfile
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from zseval.core import InputError, unique_names
from zseval.record import TABLE_FILES, RunRecord, check_not_finished, read_record, run_folders
from zseval.report.html import REPORT_FILE
from zseval.targets import Target

RUNS_FOLDER = Path("runs")


def _slug(label: str) -> str:
    return re.sub(r"[^\w.-]+", "-", label).strip(".-")[-80:] or "model"


def new_folder(label: str) -> Path:
    """Runs may start in the same second, and a folder is made only when its run ends."""
    return RUNS_FOLDER / f"{datetime.now():%Y%m%d-%H%M%S}-{_slug(label)}-{secrets.token_hex(3)}"


def read_runs(folders: Sequence[Path]) -> list[RunRecord]:
    """The runs in or directly under each folder; checkpoints come in the order of their steps."""

    def order(record: RunRecord) -> tuple[str, int]:
        label, step = record.meta["label"], record.meta["step"]
        return (label, 0) if step is None else (label.rpartition("/")[0], step)

    records = []
    for folder in folders:
        if not (found := run_folders(folder)):
            beside = ", ".join(map(str, run_folders(folder.parent)[-3:]))
            hint = f", such as {beside}" if beside else ""
            raise InputError(f"{folder} holds no run. Give a folder that `zseval run` wrote{hint}.")
        records += sorted(map(read_record, found), key=order)
    return records


def _check_writable(out: Path) -> None:
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"Cannot write in {out}: {error.strerror}. Pick another --out.") from error


def folders_for(out: Path, targets: Sequence[Target]) -> list[Path]:
    """`out` itself for a lone model; otherwise a subfolder each."""
    check_not_finished(out)
    _check_writable(out)
    is_parent = bool(run_folders(out))
    if not is_parent and (out / REPORT_FILE).exists():
        raise InputError(f"{out} holds a {REPORT_FILE} that is no run's. Pick another --out.")
    if len(targets) == 1 and not is_parent and not targets[0].in_series:
        return [out]
    reserved = [REPORT_FILE, *TABLE_FILES]
    names = unique_names([*reserved, *(_slug(target.label) for target in targets)])
    return [out / name for name in names[len(reserved) :]]
