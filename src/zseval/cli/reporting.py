"""The commands that read stored runs."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from zseval.analysis.comparing import between_models, setting_differences
from zseval.analysis.summary import Analysis, analyse, combined_json, version_notes
from zseval.cli import flags
from zseval.errors import InputError, ZsevalError
from zseval.files import sha256, write_whole
from zseval.paper.study import STUDY
from zseval.report import tables
from zseval.report.exports import EXPORTS, ITEM_EXPORTS, writer_for
from zseval.report.findings import caveats
from zseval.report.html import as_html
from zseval.report.terminal import print_analyses, print_table, say
from zseval.runs.folders import REPORT_FILE, new_folder, newest, read_runs
from zseval.runs.record import TABLE_FILES, is_run
from zseval.tasks.benchmark import is_grouping

log = logging.getLogger(__name__)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def show(analyses: Sequence[Analysis], page: Path | None, as_json: bool = False) -> None:
    if as_json:
        print_json(combined_json(analyses))
    else:
        print_analyses(analyses)
    if page:
        log.info("Report: %s", page)


def _check_is_no_input(path: Path, analyses: Sequence[Analysis]) -> None:
    scored = {
        digest for a in analyses for b in a.info["benchmarks"] for digest in b["sha256"].values()
    }
    is_stored = path.name in TABLE_FILES and is_run(path.parent)
    if is_stored or (path.is_file() and sha256(path.read_bytes()) in scored):
        raise InputError(f"{path} holds a finished run's data or questions. Write to another name.")


def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="RUN", help="A run's folder, or a folder of runs.")
    ],
    rules: Annotated[
        list[str] | None,
        flags.option(
            "-r --rule",
            "NAME",
            "A rule, or all that the stored scores allow; repeatable. Default: the run's.",
        ),
    ] = None,
    baseline: Annotated[
        str | None, flags.option("--baseline", "FORMAT:RULE", "Test every cell against this one.")
    ] = None,
    group_by: Annotated[
        str | None, flags.option("--group-by", "subject", "Also give MMLU's accuracy by subject.")
    ] = None,
    exports: Annotated[
        list[Path] | None,
        flags.option(
            "--export",
            "FILE",
            "Write tables (.csv .md .tex), figures (.pdf .png) or the page (.html); repeatable.",
            flags.OUTPUT,
        ),
    ] = None,
    items: Annotated[
        Path | None,
        flags.option(
            "--items", "FILE", "Write each item's predictions (.csv .jsonl .parquet).", flags.OUTPUT
        ),
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Rebuild the tables and report.html from stored scores.

    It needs no model, data or network.

    Example: zseval report runs/gpt2 --baseline plain:sum --export table.tex
    """
    writers = [(path, writer_for(path, EXPORTS)) for path in exports or ()]
    if items:
        writers.append((items, writer_for(items, ITEM_EXPORTS)))
    analyses = analyse(read_runs(folders), STUDY, rules, baseline, group_by)
    if group_by and not any(
        is_grouping(own, group_by) for a in analyses for own in a.groupings.values()
    ):
        raise InputError(
            f"No benchmark here has groups called {group_by!r}. Give --group-by to `zseval run`."
        )
    for path, _ in writers:
        _check_is_no_input(path, analyses)
    for path, writer in writers:
        write_whole(path, writer(analyses))
        log.info("Wrote %s", path)
    page = (newest(folders[0]) if len(folders) == 1 else new_folder("report")) / REPORT_FILE
    if rules or baseline or group_by:  # the run's own report stays as it is
        page = page.with_stem("report-custom")
    try:
        write_whole(page, as_html(analyses))
    except ZsevalError as error:  # a run that one may only read still gives its tables
        log.warning("%s --export FILE.html writes the page elsewhere.", error)
        show(analyses, None, as_json)
    else:
        show(analyses, page, as_json)


def compare(
    first: Annotated[Path, typer.Argument(metavar="A", help="One run's folder.")],
    second: Annotated[
        Path, typer.Argument(metavar="B", help="Another's. Differences are B minus A.")
    ],
    as_json: flags.Json = False,
) -> None:
    """Test two models against each other, on the items that their runs share.

    Example: zseval compare runs/base runs/tuned
    """
    records = read_runs([first, second])
    if len(records) != 2:
        raise InputError(
            f"These folders hold {len(records)} runs. Name one run's folder on each side."
        )
    a, b = analyse(records, STUDY)
    comparisons = between_models(a.cells, b.cells)
    shared = {effect["benchmark"]: effect["n"] for effect in comparisons.effects}
    for difference in setting_differences(a, b):
        log.warning("The runs differ in %s too, not only in their model.", difference)
    if as_json:
        print_json(
            {
                "effects": comparisons.effects,
                "mean_effects": comparisons.means,
                "shared_items": shared,
            }
        )
        return
    counts = ", ".join(f"{name} {count:,}" for name, count in shared.items())
    say(f"The runs share {sum(shared.values()):,} items ({counts}).\n")
    for table in tables.effect_tables(f"{b.label} minus {a.label}", comparisons, compact=True):
        print_table(table)
    for caveat in dict.fromkeys(caveats(a) + caveats(b) + version_notes([a, b])):
        say(caveat)
