"""Score several stored models in turn, into run folders under one report."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from zseval.analysis.summary import Analysis, analyse
from zseval.core import InputError, Scorer
from zseval.files import write_whole
from zseval.folders import folders_for, new_folder, read_runs
from zseval.options import ModelOptions
from zseval.plan import Plan
from zseval.record import RunRecord, is_run, read_record, write_record
from zseval.report.html import REPORT_FILE, as_html
from zseval.study import run_study
from zseval.targets import Target

log = logging.getLogger(__name__)

ScorerOpener = Callable[[Any], AbstractContextManager[Scorer]]  # takes a ModelSource


def _is_same_run(record: RunRecord, source: Any, plan: Plan) -> bool:
    meta, options = record.meta, source.options
    chat = (True, meta["chat"]["system"]) if meta["chat"] else (False, None)
    return (
        all(meta[key] == value for key, value in plan.settings.items())
        and meta["model"]["setup_sha256"] == source.setup_hash()
        and meta["dtype"] == source.dtype_on(meta["device"])
        and chat == (options.chat, options.system)
    )


def _finished_run(folder: Path, source: Any, plan: Plan, is_replayed: bool) -> RunRecord | None:
    if not is_run(folder):
        return None
    record = read_record(folder)
    if record.meta["replay"] != is_replayed or not _is_same_run(record, source, plan):
        raise InputError(
            f"{folder} holds a finished run of other weights or settings, which is never "
            "overwritten. Pick another --out or --label."
        )
    return record


def run_sweep(
    targets: Sequence[Target],
    plan: Plan,
    options: ModelOptions,
    out: Path | None,
    open_replay: ScorerOpener | None = None,
) -> tuple[list[Analysis], Path]:
    """Return the targets' analyses and the report's path. A run that is already there is kept."""
    out = out or new_folder(targets[0].label if len(targets) == 1 else f"{len(targets)}-models")
    folders = folders_for(out, targets)
    log.info("%s", f"Requests per model: {len(plan.requests):,} (items: {len(plan.items):,})")

    from zseval.engine.opening import stored_scorer  # imports torch, which takes seconds
    from zseval.engine.source import ModelSource

    def replay_of(source: ModelSource) -> ScorerOpener | None:
        return open_replay if source.config.is_encoder_decoder else None

    # Every model is checked before the first is scored.
    sources = [ModelSource(target.name, options) for target in targets]
    kept = []
    for source, folder in zip(sources, folders, strict=True):
        source.find_tokenizer()
        kept.append(_finished_run(folder, source, plan, bool(replay_of(source))))
    records = []
    for target, source, folder, record in zip(targets, sources, folders, kept, strict=True):
        # Another process may have finished this folder since the check above.
        if record := record or _finished_run(folder, source, plan, bool(replay_of(source))):
            log.info("%s is already in %s", target.label, folder)
            records.append(record)
            continue
        opener = replay_of(source) or stored_scorer
        with opener(source) as scorer:
            records.append(run_study(plan, scorer, options, target.label, target.step))
        write_record(records[-1], folder)  # before any analysis, which could fail
        write_whole(folder / REPORT_FILE, as_html(analyse(records[-1:])))
    if folders != [out]:
        write_whole(out / REPORT_FILE, as_html(analyse(read_runs([out]))))
    return analyse(records), out / REPORT_FILE
