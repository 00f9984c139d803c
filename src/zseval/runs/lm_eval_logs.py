"""Read the folder that lm-eval writes with --log_samples as runs."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import cast

import pyarrow as pa

from zseval.errors import InputError, first_line
from zseval.files import reading
from zseval.prompts.schema import ITEM_SCHEMA, REQUEST_SCHEMA, BenchmarkInfo
from zseval.runs.lm_eval_tasks import LoggedTask, UnreadableTaskError, read_task
from zseval.runs.schema import FORMAT_VERSION, SCORE_FIELDS, RunInfo, RunRecord, StoredModel
from zseval.scoring.cache import SCORING_VERSION
from zseval.scoring.scorer import ChatInfo
from zseval.tasks.catalog import CATALOG
from zseval.tasks.readers import json_lines
from zseval.types import Record

log = logging.getLogger(__name__)

FORMAT = "harness"
_RULES = {"acc": "sum", "acc_norm": "per-char"}


def results_files(folder: Path) -> list[Path]:
    """One for each time that lm-eval ran. It makes a subfolder for each model."""
    return sorted(chain(folder.glob("results_*.json"), folder.glob("*/results_*.json")))


def _tasks(path: Path, configs: Mapping[str, Record]) -> Iterator[tuple[LoggedTask, Record]]:
    for task, config in configs.items():
        file = path.with_name(f"samples_{task}_{path.stem.removeprefix('results_')}.jsonl")
        if not file.exists():
            raise InputError(f"{file.name} is missing. Run lm-eval with --log_samples.")
        try:
            samples = sorted(json_lines(file), key=lambda sample: sample["doc_id"])
            yield read_task(task, samples, config), config
        except UnreadableTaskError as reason:
            log.warning("Skipping %s: %s.", task, reason)


def _described(task: LoggedTask, config: Record, limit: float | None) -> BenchmarkInfo:
    entry = CATALOG.get(task.kind)
    return {
        "name": task.benchmark,
        "kind": task.kind,
        "item_kind": entry.kind if entry else "question",
        "path": None,
        "altered": False,
        "group_by": entry.columns.get("group") if entry else None,
        "show_groups": False,
        "shots": config.get("num_fewshot") or 0,
        "limit": int(limit) if limit and limit >= 1 else None,
        "sample": None,
        "seed": 0,
        "rules": [_RULES[metric] for metric in task.metrics],
        "source": "lm-eval",
        "origin": "a log of lm-eval's",
        "split": None,
        "sha256": {},
        "items": len(task.items),
    }


def _tables(tasks: Iterable[LoggedTask]) -> tuple[pa.Table, pa.Table]:
    items, scores = [], []
    for task in tasks:
        for number, own in enumerate(task.items):
            key = {"benchmark": task.benchmark, "item": number, "item_hash": own.content}
            items.append(key | asdict(own.item))
            key |= {"format": FORMAT, "view": "question", "variant": "", "lead": ""}
            for at, request in enumerate(own.requests):
                scored = {"logprob": own.logprobs[at], "greedy": own.greedy[at]}
                scores.append(
                    {
                        **key,
                        "option": at,
                        "option_text": own.choices[at],
                        **request._asdict(),
                        **scored,
                    }
                )
    return pa.Table.from_pylist(items, ITEM_SCHEMA), pa.Table.from_pylist(
        scores, pa.schema([*REQUEST_SCHEMA, *SCORE_FIELDS])
    )


def _info(results: Record, benchmarks: list[BenchmarkInfo], items: int, requests: int) -> RunInfo:
    config, name = results["config"], results.get("model_name") or "lm-eval"
    model = dict.fromkeys(StoredModel.__annotations__) | {
        "id": name,
        "family": config["model"],
        "dequantised": False,
    }
    chat = ChatInfo(
        system=results.get("system_instruction"),
        template=results.get("chat_template"),
        writes_space=False,
    )
    return {
        "format_version": FORMAT_VERSION,
        "scoring_version": SCORING_VERSION,
        "label": Path(name).name if Path(name).is_absolute() else name,
        "step": None,
        "created": datetime.fromtimestamp(results["date"], UTC).isoformat(timespec="seconds"),
        "dtype": str(config.get("model_dtype", "unknown")).removeprefix("torch."),
        "device": str(config.get("device")),
        "engine": "lm-eval",
        "replay": False,
        "workers": [],
        "counts": {
            "items": items,
            "requests": requests,
            "distinct": requests,
            "cached": 0,
            "truncated": 0,
            "split_at_join": 0,
            "by_path": {},
        },
        "timings": {"scoring_seconds": float(results.get("total_evaluation_time_seconds", 0))},
        "model": cast(StoredModel, model),
        "chat": chat if chat["template"] else None,
        "bos": None,
        "start_token": None,
        "tokens": None,
        "kernels": [],
        "server": None,
        "versions": {
            key: str(results.get(f"{key}_version")) for key in ("lm_eval", "transformers")
        },
        "suite": None,
        "benchmarks": benchmarks,
        "selection": {"limit": benchmarks[0]["limit"], "sample": None, "seed": 0},
        "group_by": None,
        "templates": [
            {
                "benchmark": b["name"],
                "format": FORMAT,
                "tokenize": "joint",
                "tokenize_overridden": False,
                "traits": ["scores-text"],
                "family": None,
            }
            for b in benchmarks
        ],
        "rules": list(dict.fromkeys(rule for b in benchmarks for rule in b["rules"])),
    }


def read_log(path: Path) -> RunRecord:
    """The tasks of one benchmark, such as MMLU's subjects, are pooled."""
    pooled: dict[str, tuple[LoggedTask, Record]] = {}
    with reading(path):
        try:
            results = json.loads(path.read_bytes())
            for task, config in _tasks(path, results["configs"]):
                if pooled.setdefault(task.benchmark, (task, config))[0] is not task:
                    pooled[task.benchmark][0].items.extend(task.items)
            if not pooled:
                raise InputError("it holds no multiple-choice task. Give a log that has one.")
            items, scores = _tables(task for task, _ in pooled.values())
            benchmarks = [
                _described(*pair, results["config"].get("limit")) for pair in pooled.values()
            ]
            return RunRecord(_info(results, benchmarks, len(items), len(scores)), items, scores)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
            raise InputError(
                f"it or its samples are not as lm-eval 0.4 writes them ({first_line(error)}). "
                "Run lm-eval again with --log_samples."
            ) from error
