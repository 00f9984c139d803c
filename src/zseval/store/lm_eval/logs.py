"""Read the files that lm-eval writes with --log_samples as runs."""

import glob
import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from datetime import datetime, timezone
from pathlib import Path

import pyarrow as pa

from zseval.errors import InputError, first_line
from zseval.files import reading
from zseval.kinds import kind_named
from zseval.kinds.generated import REPLIES
from zseval.kinds.own_metric import METRICS
from zseval.kinds.windows import WINDOWS
from zseval.models.info import ModelInfo
from zseval.prompts.schema import (
    ITEM_SCHEMA,
    REQUEST_SCHEMA,
    BenchmarkInfo,
    PlanInfo,
    SelectionInfo,
    TemplateInfo,
)
from zseval.scoring.cache import SCORING_VERSION
from zseval.scoring.identity import ChatInfo, Identity
from zseval.scoring.scored import RequestCounts, Timings
from zseval.store.lm_eval.groups import pooled
from zseval.store.lm_eval.logged import LoggedItem, LoggedTask, UnreadableTaskError
from zseval.store.lm_eval.tasks import read_task
from zseval.store.record import SCORE_FIELDS, RunInfo, RunRecord
from zseval.tasks.benchmark import LM_EVAL, USER_KIND
from zseval.tasks.catalog import CATALOG
from zseval.tasks.catalog_readers import json_lines
from zseval.tasks.lm_eval.pairing import SUBTASK
from zseval.types import ROLLING, Record

log = logging.getLogger(__name__)

# lm-eval ends each file's name with the time, as in results_2025-01-31T09-30-00.123456.json.
_TIME = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]T*"


def names_results_file(path: Path) -> bool:
    """Whether `path` names a results file. lm-eval reads its --output_path by the same rule."""
    return path.suffix == ".json" and not path.is_dir()


def results_files(path: Path) -> list[Path]:
    """The results files that `path` names or holds: one for each time that lm-eval ran."""
    if names_results_file(path):
        if path.exists():
            return [path]
        # Given --output_path x.json, lm-eval writes x_TIME.json.
        return sorted(path.parent.glob(f"{glob.escape(path.stem)}_{_TIME}.json"))
    found: set[Path] = set()
    for pattern in ("results_*.json", f"*_{_TIME}.json"):
        found.update(path.glob(pattern))
        found.update(path.glob(f"*/{pattern}"))  # lm-eval makes a subfolder for each model
    return sorted(found)


def has_samples(results_file: Path) -> bool:
    """Whether lm-eval's samples lie beside it, as they do not beside a user's own results file."""
    ending = _samples_file(results_file, "").name.removeprefix("samples_")
    return any(results_file.parent.glob(f"samples_*{glob.escape(ending)}"))


def _samples_file(results_file: Path, task: str) -> Path:
    """The file of a task's samples, which has the same ending as the results file."""
    if results_file.match(f"*_{_TIME}.json"):
        ending = results_file.stem.rpartition("_")[2]
    else:
        ending = results_file.stem.removeprefix("results_")
    return results_file.with_name(f"samples_{task}_{ending}.jsonl")


def _read_tasks(path: Path, results: Record) -> Iterator[LoggedTask]:
    """Read each task of a results file, and say which ones have to be skipped."""
    for task, config in results["configs"].items():
        file = _samples_file(path, task)
        if not file.exists():
            raise InputError(
                f"{file.name} is missing. Run lm-eval with --log_samples, and keep its files "
                "together under the names that it gave them."
            )
        samples = sorted(json_lines(file), key=lambda sample: sample["doc_id"])
        try:
            yield read_task(task, samples, config, results)
        except UnreadableTaskError as reason:
            log.warning("Skipping %s: %s.", task, reason)


def _benchmark_info(task: LoggedTask, limit: float | None) -> BenchmarkInfo:
    group_by = SUBTASK if task.info.is_group else None
    if task.built_in:
        group_by = CATALOG[task.built_in].columns.get("group")
    return BenchmarkInfo(
        name=task.benchmark,
        kind=task.built_in or USER_KIND,
        item_kind=task.item_kind,
        group_by=group_by,
        shots=task.shots,
        limit=int(limit) if limit and limit >= 1 else None,  # below 1, it is a share
        sample=None,
        rules=task.rules,
        source=LM_EVAL,
        origin="a log of lm-eval's",
        items=len(task.items),
        lm_eval=task.info,
    )


def _request_rows(logged: LoggedItem) -> Iterator[Record]:
    """Give a row for each request. One that the model answered in writing has no score."""
    for option, request in enumerate(logged.requests):
        yield {
            "view": "question",
            "variant": "",
            "lead": "",
            "option": option,
            "option_text": logged.choices[option],
            "context": request.context,
            "continuation": request.continuation,
            "logprob": logged.logprobs[option] if logged.logprobs else None,
            "greedy": logged.greedy[option] if logged.greedy else None,
        }


def _tables(tasks: Iterable[LoggedTask]) -> tuple[pa.Table, pa.Table]:
    """The run's table of items, and its table of scores with a row for each option."""
    item_rows = []
    score_rows = []
    for task in tasks:
        for number, logged in enumerate(task.items):
            key = {"benchmark": task.benchmark, "item": number, "item_hash": logged.item_hash}
            item_rows.append(key | asdict(logged.item))
            for format in task.formats:
                score_rows += [{**key, "format": format, **row} for row in _request_rows(logged)]
    items = pa.Table.from_pylist(item_rows, ITEM_SCHEMA)
    scores = pa.Table.from_pylist(score_rows, pa.schema([*REQUEST_SCHEMA, *SCORE_FIELDS]))
    return items, scores


def _window_table(tasks: Iterable[LoggedTask], results: Record) -> pa.Table:
    """Give each text as if it were one window. A log has neither its windows nor its tokens."""
    rows = []
    for task in tasks:
        if not task.is_rolling:
            continue
        for number, logged in enumerate(task.items):
            key = {"benchmark": task.benchmark, "item": number, "tokens_hash": logged.item_hash}
            # Bytes and words are only a window's share of its document, which is all of it.
            sizes = {"length": int(results["max_length"]), "bytes": 1, "words": 1}
            rows.append({**key, **sizes, "logprob": logged.logprobs[0]})
    return pa.Table.from_pylist(rows, WINDOWS.schema)


def _tables_by_metric(tasks: Iterable[LoggedTask]) -> dict[str, pa.Table]:
    values = []
    replies = []
    for task in tasks:
        for number, logged in enumerate(task.items):
            key = {"benchmark": task.benchmark, "item": number}
            for name, value in logged.values.items():
                values.append({**key, "metric": name, **value._asdict()})
            for name, reply in logged.replies.items():
                replies.append({**key, "metric": name, **reply._asdict()})
    return {
        METRICS.name: pa.Table.from_pylist(values, METRICS.schema),
        REPLIES.name: pa.Table.from_pylist(replies, REPLIES.schema),
    }


def _template_info(task: LoggedTask, format: str) -> TemplateInfo:
    return TemplateInfo(
        benchmark=task.benchmark,
        format=format,
        tokenize=ROLLING if task.is_rolling else "joint",
        tokenize_overridden=False,
        traits=list(kind_named(task.item_kind).traits),
        family=None,
    )


def _plan_info(tasks: list[LoggedTask], limit: float | None) -> PlanInfo:
    benchmarks = [_benchmark_info(task, limit) for task in tasks]
    templates = [_template_info(task, format) for task in tasks for format in task.formats]
    rules = [rule for benchmark in benchmarks for rule in benchmark.rules]
    return PlanInfo(
        benchmarks=benchmarks,
        selection=SelectionInfo(limit=benchmarks[0].limit),
        templates=templates,
        rules=list(dict.fromkeys(rules)),
    )


def _run_info(results: Record, plan: PlanInfo, requests: int) -> RunInfo:
    """Describe the run. Whatever a log does not record keeps its default."""
    config = results["config"]
    name = results.get("model_name") or "lm-eval"
    model = ModelInfo(
        id=name,
        family=config["model"],
        parameters=None,
        dtype=str(config.get("model_dtype", "unknown")).removeprefix("torch."),
        device=str(config.get("device")),
        tokenizer=None,
    )
    chat = None
    if template := results.get("chat_template"):
        chat = ChatInfo(system=results.get("system_instruction"), template=template)
    return RunInfo(
        scoring_version=SCORING_VERSION,
        label=Path(name).name if Path(name).is_absolute() else name,
        step=None,
        created=datetime.fromtimestamp(results["date"], timezone.utc).isoformat(timespec="seconds"),
        versions={key: str(results.get(f"{key}_version")) for key in ("lm_eval", "transformers")},
        plan=plan,
        model=model,
        identity=Identity(dtype=model.dtype, chat=chat, replay=False),
        counts=RequestCounts(requests=requests, distinct=requests, truncated=0),
        timings=Timings(float(results.get("total_evaluation_time_seconds", 0))),
        engine="lm-eval",
    )


def read_log(path: Path) -> RunRecord:
    """Read a results file, and the samples beside it, as one run."""
    with reading(path):
        try:
            results = json.loads(path.read_bytes())
            tasks = pooled(_read_tasks(path, results), results)
            if not tasks:
                raise InputError("it holds no task that zseval can read. Give a log that has one.")
            items, scores = _tables(tasks)
            plan = _plan_info(tasks, results["config"].get("limit"))
            info = _run_info(results, plan, len(scores))
            side_tables = {WINDOWS.name: _window_table(tasks, results), **_tables_by_metric(tasks)}
            return RunRecord(info, items, scores, side_tables=side_tables)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
            raise InputError(
                f"it or its samples are not as lm-eval 0.4 writes them ({first_line(error)}). "
                "Run lm-eval again with --log_samples."
            ) from error
