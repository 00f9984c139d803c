"""Name run folders, and find the runs in them."""

import json
import logging
import secrets
import tempfile
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import msgspec

from zseval.errors import InputError, first_line
from zseval.files import write_whole
from zseval.grouping import grouped
from zseval.models.files.expansion import Target
from zseval.names import slug, unique_names
from zseval.scoring.cache import SCORING_VERSION
from zseval.store.lm_eval.in_run_folder import with_logs_in
from zseval.store.lm_eval.logs import read_log, results_files
from zseval.store.record import RunRecord
from zseval.store.repeated_steps import note_on_set_aside, sort_out_takes
from zseval.store.run_files import INFO_FILE, TABLE_FILES, is_run, read_record

log = logging.getLogger(__name__)

RUNS_FOLDER = Path("runs")
REPORT_FILE = "report.html"
CUSTOM_REPORT_FILE = "report-custom.html"  # under other rules, or with a baseline
COMPARISON_FILE = "comparison.html"  # against the run that --against named
ORDER_FILE = "order.json"  # in a folder of runs: their subfolders' names, with the base first
HOW_TO_COMPARE_RECIPES = (
    "To allow for the noise between seeds, name one folder for each recipe and add --seeds."
)
_RESCORED_PREFIX = "scoring-"


def new_folder(label: str) -> Path:
    """Name a folder under runs/. The random part keeps apart runs that start in one second."""
    return RUNS_FOLDER / f"{datetime.now():%Y%m%d-%H%M%S}-{slug(label)}-{secrets.token_hex(3)}"


def rescored_folder(folder: Path) -> Path:
    """Name where the run in `folder` goes when it is scored again under this scoring version."""
    return folder / f"{_RESCORED_PREFIX}{SCORING_VERSION}"


def newest(folder: Path) -> Path:
    """Find the latest rescoring of the run in `folder`, or else give that folder."""
    if not is_run(folder):
        return folder
    rescored = [path for path in folder.glob(f"{_RESCORED_PREFIX}[0-9]*") if is_run(path)]
    # Comparing lengths first puts scoring-10 after scoring-9.
    return max(rescored, key=lambda path: (len(path.name), path.name), default=folder)


def read_with_logs(folder: Path) -> RunRecord:
    """Read the newest scoring of a run, with the logs of lm-eval's that lie in its folder."""
    return with_logs_in(folder, read_record(newest(folder)))


def remove_pages(folder: Path) -> None:
    """Delete the pages that zseval wrote on a run, when a larger sample replaces it."""
    for name in (REPORT_FILE, CUSTOM_REPORT_FILE, COMPARISON_FILE):
        (folder / name).unlink(missing_ok=True)


def run_folders(folder: Path) -> list[Path]:
    """List the folder itself if it is a run, and otherwise the runs directly inside it."""
    if is_run(folder):
        return [folder]
    if not folder.is_dir():
        return []
    # A save that was killed may have left its files in a hidden folder.
    visible = [inner for inner in folder.iterdir() if not inner.name.startswith(".saving-")]
    return sorted(filter(is_run, visible))


def current_run_folders(folder: Path) -> list[Path]:
    """List those runs, less the steps that a training has gone back on. Say so if there are any."""
    takes = sort_out_takes(run_folders(folder))
    if takes.set_aside:
        log.warning("%s", note_on_set_aside(takes.set_aside))
    return takes.current


def _stored_order(parent: Path) -> list[str]:
    path = parent / ORDER_FILE
    try:
        return msgspec.json.decode(path.read_bytes(), type=list[str]) if path.exists() else []
    except msgspec.DecodeError as error:
        raise InputError(
            f"{path} is not a list of folders' names ({first_line(error)}). Mend it or delete it."
        ) from error


def remember_order(parent: Path, folders: Sequence[Path]) -> None:
    """Record the order in which models were named, so that a rebuilt report keeps its base.

    Several models that are named together lead. A single one joins the end.
    """
    named = [folder.name for folder in folders]
    earlier = [folder.name for folder, _ in _in_named_order(parent)]
    order = [*named, *earlier] if len(named) > 1 else [*earlier, *named]
    text = json.dumps(list(dict.fromkeys(order)), indent=2, ensure_ascii=False)
    write_whole(parent / ORDER_FILE, f"{text}\n".encode())


def _in_named_order(parent: Path) -> list[tuple[Path, RunRecord]]:
    """Read the runs in a folder. Those that its order does not list follow, the oldest first."""
    order = _stored_order(parent)
    runs = [(folder, read_record(newest(folder))) for folder in current_run_folders(parent)]

    def position(run: tuple[Path, RunRecord]) -> tuple[int, str]:
        folder, record = run
        listed_at = order.index(folder.name) if folder.name in order else len(order)
        return listed_at, record.info.created

    return sorted(runs, key=position)


def _with_checkpoints_by_step(records: Sequence[RunRecord]) -> list[RunRecord]:
    """Gather each series of checkpoints where its first stands, in the order of their steps."""

    def series_of(record: RunRecord) -> tuple[bool, str]:
        is_checkpoint = record.info.step is not None
        return is_checkpoint, record.info.series if is_checkpoint else record.info.label

    ordered = []
    for series in grouped(records, series_of).values():
        ordered += sorted(series, key=lambda record: record.info.step or 0)
    return ordered


def read_runs(paths: Sequence[Path], with_their_logs: bool = True) -> list[RunRecord]:
    """Read the runs in or directly under each folder, or else lm-eval's logs there."""
    records: list[RunRecord] = []
    for path in paths:
        if run_folders(path):
            runs = [
                with_logs_in(folder, record) if with_their_logs else record
                for folder, record in _in_named_order(path)
            ]
            records += _with_checkpoints_by_step(runs)
        elif logs := results_files(path):
            records += map(read_log, logs)
        else:
            raise InputError(_why_there_is_no_run(path))
    return records


def _why_there_is_no_run(path: Path) -> str:
    inner_folders = [inner for inner in sorted(path.glob("*/")) if run_folders(inner)]
    if len(inner_folders) > 1:
        return (
            f"{path} holds no run itself, but {len(inner_folders)} folders of runs. Name one, such "
            f"as {inner_folders[0]}, or add --seeds if they are repeats of one recipe."
        )
    if not path.exists():
        cause = f"There is no {path}."
    elif path.is_dir():
        cause = f"{path} holds no run."
    else:
        cause = f"{path} is a file, and a run is a folder."
    beside = ", ".join(map(str, run_folders(path.parent)[-3:]))
    examples = f", such as {beside}" if beside else ""
    return (
        f"{cause} Give a folder that `zseval run` wrote{examples}, or one that lm-eval wrote with "
        "--log_samples."
    )


def _check_writable(out: Path) -> None:
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"Cannot write in {out}: {error.strerror}. Pick another --out.") from error


def _check_report_is_ours(out: Path) -> None:
    if not run_folders(out) and (out / REPORT_FILE).exists():
        raise InputError(f"{out} holds a {REPORT_FILE} that is no run's. Pick another --out.")


def check_takes_several_runs(out: Path) -> None:
    """Refuse a folder in which subfolders of runs and their page cannot go, or would do harm."""
    _check_writable(out)
    _check_report_is_ours(out)
    if is_run(out):
        raise InputError(
            f"{out} holds one finished run, which is never overwritten. Pick another --out."
        )


def folders_for(out: Path, targets: Sequence[Target]) -> list[Path]:
    """Choose each model's folder: `out` itself for a lone model, and otherwise a subfolder."""
    is_lone = len(targets) == 1 and not targets[0].series
    if is_lone:
        _check_writable(out)
        _check_report_is_ours(out)
    else:
        check_takes_several_runs(out)
    if is_lone and run_folders(out) in ([], [out]):
        return [out]
    reserved = [REPORT_FILE, COMPARISON_FILE, ORDER_FILE, INFO_FILE, *TABLE_FILES]
    names = unique_names([*reserved, *(slug(target.label) for target in targets)])
    return [out / name for name in names[len(reserved) :]]
