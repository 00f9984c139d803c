"""Score several stored models in turn, into run folders under one report."""

import logging
import re
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import Any

from zseval.analysis.summary import Analysis, analyse
from zseval.core import InputError, Scorer, unique_names
from zseval.options import ModelOptions
from zseval.plan import Plan
from zseval.record import (
    TABLE_FILES,
    RunRecord,
    check_not_finished,
    is_run,
    read_record,
    run_folders,
)
from zseval.report.exports import write_whole
from zseval.report.html import REPORT_FILE, as_html
from zseval.run import Run
from zseval.study import run_study
from zseval.targets import Target

log = logging.getLogger(__name__)

RUNS_FOLDER = Path("runs")

ScorerOpener = Callable[[Any], AbstractContextManager[Scorer]]  # takes a ModelSource


def _slug(label: str) -> str:
    return re.sub(r"[^\w.-]+", "-", label).strip(".-")[-80:] or "model"


def new_folder(label: str) -> Path:
    taken = [path.name for path in RUNS_FOLDER.glob("*")]
    return (
        RUNS_FOLDER / unique_names([*taken, f"{datetime.now():%Y%m%d-%H%M%S}-{_slug(label)}"])[-1]
    )


def read_runs(folders: Sequence[Path]) -> list[RunRecord]:
    """The runs in or directly under each folder; checkpoints come in the order of their steps."""

    def order(record: RunRecord) -> tuple[str, int]:
        label, step = record.meta["label"], record.meta["step"]
        return (label, 0) if step is None else (label.rpartition("/")[0], step)

    records = []
    for folder in folders:
        if not (found := run_folders(folder)):
            raise InputError(f"{folder} holds no run. Give a folder that `zseval run` wrote.")
        records += sorted(map(read_record, found), key=order)
    return records


def _check_writable(out: Path) -> None:
    try:
        with tempfile.TemporaryFile(
            dir=next(p for p in (out, *out.absolute().parents) if p.exists())
        ):
            pass
    except OSError as error:
        raise InputError(f"Cannot write in {out}: {error.strerror}. Pick another --out.") from error


def _folders(out: Path, targets: Sequence[Target], may_grow: bool) -> list[Path]:
    check_not_finished(out)
    _check_writable(out)
    is_parent = bool(run_folders(out))
    if not is_parent and (out / REPORT_FILE).exists():
        raise InputError(f"{out} holds a {REPORT_FILE} that is no run's. Pick another --out.")
    if len(targets) == 1 and not is_parent and not may_grow:
        return [out]
    reserved = [REPORT_FILE, *TABLE_FILES]
    names = unique_names([*reserved, *(_slug(target.label) for target in targets)])
    return [out / name for name in names[len(reserved) :]]


def _is_same_run(record: RunRecord, source: Any, plan: Plan) -> bool:
    meta, options = record.meta, source.options
    return (
        all(meta[key] == value for key, value in plan.settings.items())
        and meta["model"]["weights"] == source.weights
        and meta["model"]["tokenizer"] == source.load_tokenizer().name_or_path
        and meta["dtype"] == source.dtype_on(options.device or meta["device"])
        and options.device in (None, meta["device"])
        and (meta["chat"] is not None, (meta["chat"] or {}).get("system"))
        == (options.chat, options.system)
    )


def run_sweep(
    targets: Sequence[Target],
    plan: Plan,
    options: ModelOptions,
    out: Path | None,
    open_replay: ScorerOpener | None = None,
) -> tuple[list[Analysis], Path]:
    """Return the targets' analyses and the report's path. A run that is already there is kept."""
    out = out or new_folder(targets[0].label if len(targets) == 1 else f"{len(targets)}-models")
    folders = _folders(out, targets, may_grow=any(target.in_series for target in targets))
    log.info("%s", f"Requests per model: {len(plan.requests):,} (items: {len(plan.items):,})")

    from zseval.engine.opening import stored_scorer  # imports torch, which takes seconds
    from zseval.engine.source import ModelSource

    # Every model is checked before the first is scored.
    sources = [ModelSource(target.name, options) for target in targets]
    for source, folder in zip(sources, folders, strict=True):
        source.find_tokenizer()
        if is_run(folder):
            record = read_record(folder)
            was_replayed = record.meta["engine"] == "replay"
            is_replayed = open_replay is not None and source.config.is_encoder_decoder
            if was_replayed != is_replayed or not _is_same_run(record, source, plan):
                raise InputError(
                    f"{folder} holds a finished run of other weights or settings, which is never "
                    "overwritten. Pick another --out or --label."
                )
    records = []
    for target, source, folder in zip(targets, sources, folders, strict=True):
        if is_run(folder):
            log.info("%s is already in %s", target.label, folder)
            records.append(read_record(folder))
            continue
        opener = open_replay if open_replay and source.config.is_encoder_decoder else stored_scorer
        with opener(source) as scorer:
            records.append(run_study(plan, scorer, options, target.label, target.step))
        Run(records[-1]).save(folder)
    if folders != [out]:
        write_whole(out / REPORT_FILE, as_html(analyse(read_runs([out]))))
    return analyse(records), out / REPORT_FILE
