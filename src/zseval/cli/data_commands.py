"""The commands that need neither a model nor a run."""

import json
import logging
from pathlib import Path
from typing import Annotated

from zseval.analysis.audit.findings import audit_plan
from zseval.cli import flags
from zseval.cli.flag_values import with_settings
from zseval.paper.published import paper_models
from zseval.plans.plan import make_plan
from zseval.prompts.formats import BUILT_IN
from zseval.prompts.rules import RULES
from zseval.prompts.suites import SUITES, tasks_of
from zseval.report.document import Table
from zseval.report.render.terminal import print_flags, print_prompts, print_table, say
from zseval.scoring.cache import cache_path, cached_counts, clear_cache
from zseval.settings import TaskSettings
from zseval.tasks.catalog import CATALOG, CORE_TASKS, CatalogEntry, DataFile
from zseval.tasks.core import read_task
from zseval.tasks.download import data_folder, verified_paths
from zseval.tasks.hub import hub_items
from zseval.tasks.hub_address import fetch_address, is_hub_address
from zseval.tasks.selection import SAMPLE_ORIGIN
from zseval.tasks.sources import SAMPLE_NAMES, Source, check_benchmark_name
from zseval.tasks.task import offering_to_skip

log = logging.getLogger(__name__)


@with_settings
def prompts(task: TaskSettings, as_json: flags.Json = False) -> None:
    """Print the exact prompts and options that a run would score.

    Each is in quotes, so that leading and trailing spaces show. Where a prompt and its options
    are tokenised together, spaces at the prompt's end are scored with the option. No chat template
    is applied. Your own questions are also checked for repeats, and for answers that their
    position or length gives away.

    Example: zseval prompts -b sample:copa --limit 1
    """
    plan = make_plan(task)
    faults = [finding.message for finding in audit_plan(plan)]
    if as_json:
        for row in plan.prompt_rows():
            print(json.dumps(row))
        for fault in faults:
            log.warning("%s", fault)
    else:
        print_prompts(plan.prompt_rows(), plan.info)
        if faults:  # last, where they stay on the screen
            print_flags(faults)


def list_available() -> None:
    """List the suites, benchmarks, formats and rules, and the paper's models.

    Example: zseval list
    """
    benchmarks = {name: _credit(entry) for name, entry in CATALOG.items()}
    sampled = ", ".join(name.removeprefix("sample:") for name in SAMPLE_NAMES)
    benchmarks["sample:NAME"] = f"questions in the style of {sampled}: {SAMPLE_ORIGIN}"
    benchmarks["sample"] = "the samples of the paper's five"
    core_tasks = ", ".join(name.removeprefix("core:") for name in CORE_TASKS)
    benchmarks["core:TASK"] = f"one task of CORE (Li et al. 2024): {core_tasks}"
    _print_names("Suites (--suite)", SUITES)
    _print_names("Benchmarks (-b)", benchmarks)
    _print_names("Formats (-f)", {**BUILT_IN, "core": "nanochat's prompts, for CORE's tasks alone"})
    _print_names("Rules (-r)", {name: rule.summary for name, rule in RULES.items()})
    model_rows = [[name] for name in paper_models()]
    print_table(Table("list", "The paper's models (zseval reproduce)", ["Name"], model_rows))


def _credit(entry: CatalogEntry) -> str:
    credit = f"{entry.title} ({entry.credit})"
    return f"{credit}; {entry.licence}" if entry.licence else credit


def _print_names(title: str, descriptions: dict[str, str]) -> None:
    rows = [[name, description] for name, description in descriptions.items()]
    print_table(Table("list", title, ["Name", "What it is"], rows, labels=2))


def data(
    suite: flags.SuiteFlag = None,
    benchmarks: flags.PublishedBenchmarks = None,
    skip: flags.Skip = None,
    data_dir: flags.DataDir = None,
) -> None:
    """Download the benchmarks' files, and verify them.

    Example: zseval data -b copa
    """
    folder = data_folder(data_dir)
    for name in benchmarks or ():
        if not is_hub_address(name):
            check_benchmark_name(name, [*CATALOG, *CORE_TASKS])
    _, tasks = tasks_of(TaskSettings(benchmarks or None, suite=suite, skip=skip))
    rows: list[list[str]] = []
    for task in tasks:
        with offering_to_skip(task, tasks):
            file_rows = _file_states(task.source, folder)
        # The two WikiText benchmarks share their file, as do the two HellaSwags of CORE.
        rows += [row for row in file_rows if row not in rows]
    print_table(Table("data", f"Data in {folder}", ["File", "State"], rows, labels=2))


def _file_states(source: Source, folder: Path) -> list[list[str]]:
    if source.core_task:
        file = read_task(source.core_task, folder)
        return [[file.path, "other items" if file.is_altered else "verified"]]
    if is_hub_address(source.given):
        address = fetch_address(source.given, folder).address
        return [[str(address), "downloaded"]]
    return _fetch_and_verify(source.entry, folder) if source.entry else []


def _fetch_and_verify(entry: CatalogEntry, folder: Path) -> list[list[str]]:
    """Return the path and the state of each of a benchmark's files."""
    files: list[DataFile] = []
    for split in entry.splits.values():
        files += [file for file in split.files if file not in files]
    verified_paths(files, folder)
    states = {file.path: "verified" for file in files}
    for hub_file in (entry.scored, entry.examples):
        if hub_file:
            is_altered = hub_items(hub_file, entry, folder).is_altered
            states[hub_file.path] = "other items" if is_altered else "verified"
    return [[path, state] for path, state in states.items()]


def cache(
    clear: Annotated[bool, flags.option("--clear", None, "Delete every cached score.")] = False,
) -> None:
    """Show or clear the cache of scores.

    Example: zseval cache --clear
    """
    if clear:
        clear_cache()
    if counts := cached_counts():
        title = f"{cache_path()} ({cache_path().stat().st_size / 1e6:.1f} MB)"
        rows = [[name, f"{count:,}"] for name, count in counts]
        print_table(Table("cache", title, ["Model", "Scores"], rows))
    else:
        say(f"The cache at {cache_path()} is empty.")
