"""Bring a run of an older format up to date, in memory. Its files stay as they are."""

from typing import Any


def migrated_info(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["format_version"] == 1:
        stored = {**stored, "format_version": 2, "scoring_version": 1}
    return stored
