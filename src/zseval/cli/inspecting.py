"""The commands that need neither a model nor a run."""

import json
from typing import Annotated

from zseval.cli import flags
from zseval.errors import check_name
from zseval.paper.published import paper_models
from zseval.prompts.formats import BUILT_IN
from zseval.prompts.plan import make_plan
from zseval.prompts.rules import RULES
from zseval.prompts.suites import SUITES, tasks_of
from zseval.report.document import Table
from zseval.report.terminal import print_prompts, print_table, say
from zseval.scoring.cache import cache_path, cached_counts, clear_cache
from zseval.settings import TaskSettings
from zseval.tasks.catalog import CATALOG
from zseval.tasks.download import data_folder, verified_paths
from zseval.tasks.hub import hub_items
from zseval.tasks.selection import SAMPLE_ORIGIN, catalog_entry
from zseval.tasks.sources import SAMPLE_NAMES


@flags.with_settings
def prompts(task: TaskSettings, as_json: flags.Json = False) -> None:
    """Print the exact strings that a run would score.

    Each is in quotes, so that leading and trailing spaces show. Under joint tokenisation, spaces
    at a context's end are scored with the continuation. No chat template is applied.

    Example: zseval prompts -b sample:copa --limit 1
    """
    plan = make_plan(task)
    if as_json:
        for row in plan.prompt_rows():
            print(json.dumps(row))
    else:
        print_prompts(plan.prompt_rows(), plan.info["templates"])


def list_available() -> None:
    """List the suites, benchmarks, formats and rules, and the paper's models.

    Example: zseval list
    """
    benchmarks = {
        name: "; ".join(filter(None, [f"{entry.title} ({entry.credit})", entry.licence]))
        for name, entry in CATALOG.items()
    }
    sampled = ", ".join(name.partition(":")[2] for name in SAMPLE_NAMES)
    samples = {
        "sample:NAME": f"questions in the style of {sampled}: {SAMPLE_ORIGIN}",
        "sample": "the samples of the paper's five",
    }
    for title, entries in (
        ("Suites (--suite)", SUITES),
        ("Benchmarks (-b)", benchmarks | samples),
        ("Formats (-f)", BUILT_IN),
        ("Rules (-r)", {name: rule.summary for name, rule in RULES.items()}),
    ):
        print_table(
            Table(
                "list",
                title,
                ["name", "what it is"],
                [list(entry) for entry in entries.items()],
                labels=2,
            )
        )
    print_table(
        Table(
            "list",
            "The paper's models (zseval reproduce)",
            ["name"],
            [[name] for name in paper_models()],
        )
    )


def data(
    suite: flags.SuiteFlag = None,
    benchmarks: flags.PublishedBenchmarks = None,
    data_dir: flags.DataDir = None,
) -> None:
    """Download the benchmarks' files, and verify them.

    Example: zseval data -b copa
    """
    folder = data_folder(data_dir)
    rows = []
    names = [check_name("benchmark", name, CATALOG) for name in benchmarks] if benchmarks else None
    _, tasks = tasks_of(TaskSettings(names, suite=suite))
    for entry in filter(None, (catalog_entry(task.source) for task in tasks)):
        files = list(dict.fromkeys(file for split in entry.splits.values() for file in split.files))
        verified_paths(files, folder)
        rows += [[file.path, "verified"] for file in files]
        for own in filter(None, (entry.scored, entry.examples)):
            rows.append(
                [
                    own.path,
                    "other items" if hub_items(own, entry, folder).is_altered else "verified",
                ]
            )
    print_table(Table("data", f"Data in {folder}", ["file", "state"], rows, labels=2))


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
        print_table(
            Table(
                "cache",
                title,
                ["model", "scores"],
                [[name, f"{count:,}"] for name, count in counts],
            )
        )
    else:
        say(f"The cache at {cache_path()} is empty.")
