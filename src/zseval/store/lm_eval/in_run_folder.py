"""A log of lm-eval's that lies within a run's folder counts as further benchmarks of that run."""

from dataclasses import replace
from pathlib import Path

import msgspec
import pyarrow as pa

from zseval.errors import InputError
from zseval.kinds import SIDE_TABLES
from zseval.names import in_words
from zseval.store.lm_eval.logs import has_samples, read_log, results_files
from zseval.store.record import RunRecord


def with_logs_in(folder: Path, record: RunRecord) -> RunRecord:
    places = [folder, *sorted(folder.glob("*/"))]
    files = dict.fromkeys(file for place in places for file in results_files(place))
    for file in filter(has_samples, files):
        record = _joined(record, read_log(file), file)
    return record


def _stacked(first: pa.Table, second: pa.Table) -> pa.Table:
    return pa.concat_tables([first, second], promote_options="default")


def _joined(record: RunRecord, logged: RunRecord, file: Path) -> RunRecord:
    plan = record.info.plan
    logged_plan = logged.info.plan
    names = {benchmark.name for benchmark in plan.benchmarks}
    if twice := [benchmark.name for benchmark in logged_plan.benchmarks if benchmark.name in names]:
        raise InputError(
            f"{file} has {in_words(twice)}, and so does the run in whose folder it lies, or an "
            "earlier log there. Move that log out of the folder, with its samples."
        )
    origin = f"a log of lm-eval's on {logged.info.model.id}, in {logged.info.model.dtype}"
    added = [msgspec.structs.replace(one, origin=origin) for one in logged_plan.benchmarks]
    plan = msgspec.structs.replace(
        plan,
        benchmarks=[*plan.benchmarks, *added],
        templates=[*plan.templates, *logged_plan.templates],
    )
    counts = record.info.counts
    counts = msgspec.structs.replace(
        counts,
        requests=counts.requests + logged.info.counts.requests,
        distinct=counts.distinct + logged.info.counts.distinct,
    )
    return replace(
        record,
        info=msgspec.structs.replace(record.info, plan=plan, counts=counts),
        items=_stacked(record.items, logged.items),
        scores=_stacked(record.scores, logged.scores),
        side_tables={
            table.name: _stacked(table.among(record.side_tables), table.among(logged.side_tables))
            for table in SIDE_TABLES
        },
    )
