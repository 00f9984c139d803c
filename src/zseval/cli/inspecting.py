"""The commands that need neither a model nor a run."""

import json
from typing import Annotated

from zseval.cli import flags
from zseval.errors import check_name
from zseval.paper.published import paper_models
from zseval.prompts.formats import BUILT_IN
from zseval.prompts.plan import make_plan
from zseval.prompts.rules import RULES
from zseval.report.tables import Table
from zseval.report.terminal import print_prompts, print_table, say
from zseval.scoring.cache import cache_path, cached_counts, clear_cache
from zseval.settings import TaskSettings
from zseval.tasks.catalog import CATALOG
from zseval.tasks.download import data_folder, verified_paths
from zseval.tasks.selection import SAMPLE_ORIGIN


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
    """List the benchmarks, formats and rules, and the paper's models.

    Example: zseval list
    """
    benchmarks = {name: f"{e.title} ({e.credit}); {e.licence}" for name, e in CATALOG.items()}
    samples = {
        "sample:NAME": f"30 questions in NAME's style: {SAMPLE_ORIGIN}",
        "sample": "all five samples",
    }
    for title, entries in (
        ("Benchmarks (-b)", benchmarks | samples),
        ("Formats (-f)", BUILT_IN),
        ("Rules (-r)", {name: rule.summary for name, rule in RULES.items()}),
    ):
        print_table(
            Table(
                title, ["name", "what it is"], [list(entry) for entry in entries.items()], labels=2
            )
        )
    print_table(
        Table(
            "The paper's models (zseval reproduce)", ["name"], [[name] for name in paper_models()]
        )
    )


def data(
    benchmarks: flags.PublishedBenchmarks = None,
    data_dir: flags.DataDir = None,
) -> None:
    """Download the benchmarks' files, and verify their hashes.

    Example: zseval data -b copa
    """
    folder = data_folder(data_dir)
    rows = []
    for name in [check_name("benchmark", name, CATALOG) for name in benchmarks or CATALOG]:
        files = list(
            dict.fromkeys(file for split in CATALOG[name].splits.values() for file in split.files)
        )
        verified_paths(files, folder)
        rows += [[file.path, "verified"] for file in files]
    print_table(Table(f"Data in {folder}", ["file", "SHA-256"], rows, labels=2))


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
            Table(title, ["model", "scores"], [[name, f"{count:,}"] for name, count in counts])
        )
    else:
        say(f"The cache at {cache_path()} is empty.")
