"""Bring a run of an older format up to date, in memory. Its files stay as they are."""

from typing import Any

import pyarrow as pa

from zseval.prompts.schema import LEAD_TYPE, REQUEST_SCHEMA
from zseval.tasks.benchmark import USER_KIND


def migrated_info(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["format_version"] > 1:
        return stored
    for_all = {"item_kind": "question", "path": None, "altered": False, "shots": 0}
    for_all |= {"rules": stored["rules"], **stored["selection"]}

    def benchmark(own: dict[str, Any]) -> dict[str, Any]:
        group_by = stored["group_by"] if own["kind"] == USER_KIND else None
        return {**own, **for_all, "group_by": group_by, "show_groups": bool(group_by)}

    added: dict[str, Any] = {"format_version": 2, "scoring_version": 1, "kernels": []}
    added |= dict.fromkeys(("suite", "bos", "start_token", "tokens", "server"))
    added["benchmarks"] = list(map(benchmark, stored["benchmarks"]))
    added["templates"] = [{**template, "family": None} for template in stored["templates"]]
    added["chat"] = stored["chat"] and {**stored["chat"], "writes_space": False}
    return stored | added


def migrated_scores(scores: pa.Table) -> pa.Table:
    if "lead" in scores.column_names:
        return scores
    return scores.add_column(
        REQUEST_SCHEMA.get_field_index("lead"), "lead", pa.array([""] * len(scores), LEAD_TYPE)
    )
