"""Bring a run of an older format up to date, in memory. Its files stay as they are."""

from itertools import groupby
from typing import Any

import pyarrow as pa

from zseval.prompts.schema import LEAD_TYPE, REQUEST_SCHEMA
from zseval.tasks.benchmark import USER_KIND
from zseval.types import FIXED


def migrated_info(stored: dict[str, Any]) -> dict[str, Any]:
    """Give run.json's content in today's format. New fields with a default need no step here."""
    if stored["format_version"] == 1:
        stored = _from_1_to_2(stored)
    if stored["format_version"] == 2:  # format 3 adds targets and texts, and changes nothing else
        stored = stored | {"format_version": 3}
    if stored["format_version"] == 3:
        stored = _from_3_to_4(stored)
    return stored


def _from_3_to_4(stored: dict[str, Any]) -> dict[str, Any]:
    """In format 3, a joined text has all of its windows, whatever --limit and --sample were."""
    joined = {entry["benchmark"] for entry in stored["templates"] if entry["tokenize"] == FIXED}
    benchmarks = [
        benchmark | {"limit": None, "sample": None} if benchmark["name"] in joined else benchmark
        for benchmark in stored["benchmarks"]
    ]
    return stored | {"format_version": 4, "benchmarks": benchmarks}


def _from_1_to_2(stored: dict[str, Any]) -> dict[str, Any]:
    """In format 1, the rules, the selection and the grouping held for all benchmarks at once."""
    benchmarks = []
    for benchmark in stored["benchmarks"]:
        group_by = stored["group_by"] if benchmark["kind"] == USER_KIND else None
        added = {
            **stored["selection"],
            "rules": stored["rules"],
            "shots": 0,
            "group_by": group_by,
            "show_groups": bool(group_by),
        }
        benchmarks.append(benchmark | added)
    return stored | {
        "format_version": 2,
        "scoring_version": 1,
        "server": None,
        "benchmarks": benchmarks,
        "templates": [template | {"family": None} for template in stored["templates"]],
    }


def migrated_scores(scores: pa.Table) -> pa.Table:
    """Add the column `lead`, which format 1 lacks because it had no examples."""
    if "lead" in scores.column_names:
        return scores
    no_leads = pa.array([""] * len(scores), LEAD_TYPE)
    return scores.add_column(REQUEST_SCHEMA.get_field_index("lead"), "lead", no_leads)


def migrated_windows(windows: pa.Table) -> pa.Table:
    """Add the column `position`, which format 3 lacks because it had all of a text's windows."""
    if "position" in windows.column_names:
        return windows
    texts = zip(windows["benchmark"].to_pylist(), windows["item"].to_pylist(), strict=True)
    positions = [place for _, rows in groupby(texts) for place, _ in enumerate(rows)]
    return windows.append_column("position", pa.array(positions, pa.int32()))
