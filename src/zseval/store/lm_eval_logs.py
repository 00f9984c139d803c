"""Read the files that lm-eval writes with --log_samples as runs."""

import glob
import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa

from zseval.errors import InputError, first_line
from zseval.files import reading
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
from zseval.store.lm_eval_tasks import LoggedTask, UnreadableTaskError, read_task
from zseval.store.record import SCORE_FIELDS, RunInfo, RunRecord
from zseval.tasks.catalog import CATALOG
from zseval.tasks.readers import json_lines
from zseval.types import Record

log = logging.getLogger(__name__)

FORMAT = "harness"
_RULE_OF_METRIC = {"acc": "sum", "acc_norm": "per-char"}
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


def _pooled(tasks: Iterable[LoggedTask]) -> list[LoggedTask]:
    """Join the tasks that belong to one benchmark, such as MMLU's subjects."""
    by_benchmark: dict[str, LoggedTask] = {}
    for task in tasks:
        if task.benchmark in by_benchmark:
            by_benchmark[task.benchmark].items.extend(task.items)
        else:
            by_benchmark[task.benchmark] = task
    return list(by_benchmark.values())


def _benchmark_info(task: LoggedTask, limit: float | None) -> BenchmarkInfo:
    entry = CATALOG.get(task.kind)
    return BenchmarkInfo(
        name=task.benchmark,
        kind=task.kind,
        item_kind=entry.kind if entry else "question",
        group_by=entry.columns.get("group") if entry else None,
        shots=task.shots,
        limit=int(limit) if limit and limit >= 1 else None,  # below 1, it is a share
        sample=None,
        rules=[_RULE_OF_METRIC[metric] for metric in task.metrics],
        source="lm-eval",
        origin="a log of lm-eval's",
        items=len(task.items),
    )


def _tables(tasks: Iterable[LoggedTask]) -> tuple[pa.Table, pa.Table]:
    """The run's table of items, and its table of scores with a row for each option."""
    item_rows = []
    score_rows = []
    for task in tasks:
        for number, logged in enumerate(task.items):
            key = {"benchmark": task.benchmark, "item": number, "item_hash": logged.item_hash}
            item_rows.append(key | asdict(logged.item))
            for option, request in enumerate(logged.requests):
                score_rows.append(
                    {
                        **key,
                        "format": FORMAT,
                        "view": "question",
                        "variant": "",
                        "lead": "",
                        "option": option,
                        "option_text": logged.choices[option],
                        "context": request.context,
                        "continuation": request.continuation,
                        "logprob": logged.logprobs[option],
                        "greedy": logged.greedy[option],
                    }
                )
    items = pa.Table.from_pylist(item_rows, ITEM_SCHEMA)
    scores = pa.Table.from_pylist(score_rows, pa.schema([*REQUEST_SCHEMA, *SCORE_FIELDS]))
    return items, scores


def _plan_info(benchmarks: list[BenchmarkInfo]) -> PlanInfo:
    templates = [
        TemplateInfo(
            benchmark=benchmark.name,
            format=FORMAT,
            tokenize="joint",
            tokenize_overridden=False,
            traits=["scores-text"],
            family=None,
        )
        for benchmark in benchmarks
    ]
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
        created=datetime.fromtimestamp(results["date"], UTC).isoformat(timespec="seconds"),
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
            tasks = _pooled(_read_tasks(path, results))
            if not tasks:
                raise InputError("it holds no multiple-choice task. Give a log that has one.")
            items, scores = _tables(tasks)
            limit = results["config"].get("limit")
            benchmarks = [_benchmark_info(task, limit) for task in tasks]
            info = _run_info(results, _plan_info(benchmarks), len(scores))
            return RunRecord(info, items, scores)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
            raise InputError(
                f"it or its samples are not as lm-eval 0.4 writes them ({first_line(error)}). "
                "Run lm-eval again with --log_samples."
            ) from error
