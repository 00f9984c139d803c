"""Name run folders, and find the runs in them."""

import secrets
import tempfile
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from zseval.errors import InputError
from zseval.models.targets import Target
from zseval.names import slug, unique_names
from zseval.scoring.cache import SCORING_VERSION
from zseval.store.lm_eval_logs import read_log, results_files
from zseval.store.record import RunRecord
from zseval.store.run_files import INFO_FILE, TABLE_FILES, is_run, read_record

RUNS_FOLDER = Path("runs")
REPORT_FILE = "report.html"
_RESCORED = "scoring-"


def new_folder(label: str) -> Path:
    """Runs may start in the same second, and a folder is made only when its run ends."""
    return RUNS_FOLDER / f"{datetime.now():%Y%m%d-%H%M%S}-{slug(label)}-{secrets.token_hex(3)}"


def rescored_folder(folder: Path) -> Path:
    """Where the run in `folder` goes when it is scored again under this scoring version."""
    return folder / f"{_RESCORED}{SCORING_VERSION}"


def newest(folder: Path) -> Path:
    """The latest rescoring of the run in `folder`, or else that folder."""
    rescored = filter(is_run, folder.glob(f"{_RESCORED}[0-9]*")) if is_run(folder) else ()
    return max(rescored, key=lambda path: (len(path.name), path.name), default=folder)


def run_folders(folder: Path) -> list[Path]:
    """The folder itself if it is a run; otherwise the runs directly inside it."""
    if is_run(folder):
        return [folder]
    return sorted(filter(is_run, folder.iterdir())) if folder.is_dir() else []


def read_runs(folders: Sequence[Path]) -> list[RunRecord]:
    """The runs in or directly under each folder; checkpoints come in the order of their steps."""

    def order(record: RunRecord) -> tuple[str, int]:
        label, step = record.info.label, record.info.step
        return (label, 0) if step is None else (label.rpartition("/")[0], step)

    records: list[RunRecord] = []
    for folder in folders:
        found = run_folders(folder)
        if not found and (logs := results_files(folder)):
            records += map(read_log, logs)
        elif not found:
            beside = ", ".join(map(str, run_folders(folder.parent)[-3:]))
            hint = f", such as {beside}" if beside else ""
            raise InputError(
                f"{folder} holds no run. Give a folder that `zseval run` wrote{hint}, "
                "or lm-eval's with --log_samples."
            )
        records += sorted((read_record(newest(run)) for run in found), key=order)
    return records


def _check_writable(out: Path) -> None:
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"Cannot write in {out}: {error.strerror}. Pick another --out.") from error


def folders_for(out: Path, targets: Sequence[Target]) -> list[Path]:
    """`out` itself for a lone model; otherwise a subfolder each."""
    _check_writable(out)
    is_lone = len(targets) == 1 and not targets[0].series
    if is_run(out) and not is_lone:
        raise InputError(
            f"{out} holds one finished run, which is never overwritten. Pick another --out."
        )
    if not run_folders(out) and (out / REPORT_FILE).exists():
        raise InputError(f"{out} holds a {REPORT_FILE} that is no run's. Pick another --out.")
    if is_lone and run_folders(out) in ([], [out]):
        return [out]
    reserved = [REPORT_FILE, INFO_FILE, *TABLE_FILES]
    names = unique_names([*reserved, *(slug(target.label) for target in targets)])
    return [out / name for name in names[len(reserved) :]]
