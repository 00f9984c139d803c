"""The commands that read stored runs."""

import json
import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from zseval.analysis.checking import MAX_BITS_PERCENT, failures
from zseval.analysis.comparing import comparisons_json
from zseval.analysis.summary import Analysis, analyse, combined_json
from zseval.api.comparing import against_first, one_run
from zseval.cli import flags
from zseval.errors import CheckFailedError, InputError, ZsevalError
from zseval.files import sha256, write_whole
from zseval.paper.study import STUDY
from zseval.report.building import comparison_report, run_report
from zseval.report.document import Report
from zseval.report.exports import (
    EXPORTS,
    ITEM_EXPORTS,
    changed_items,
    only,
    predictions,
    writer_for,
)
from zseval.report.html import as_html
from zseval.report.terminal import print_report
from zseval.store.folders import REPORT_FILE, new_folder, newest, read_runs
from zseval.store.lm_eval_logs import names_results_file
from zseval.store.run_files import TABLE_FILES, is_run
from zseval.tasks.benchmark import is_grouping
from zseval.types import Record

log = logging.getLogger(__name__)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def show(report: Report, page: Path | None, as_json: bool = False) -> None:
    if as_json:
        print_json(combined_json(report.analyses))
    else:
        print_report(report)
    if page:
        log.info("Report: %s", page)


def _check_is_no_input(path: Path, analyses: Sequence[Analysis]) -> None:
    scored = {
        digest for a in analyses for b in a.info["benchmarks"] for digest in b["sha256"].values()
    }
    is_stored = path.name in TABLE_FILES and is_run(path.parent)
    if is_stored or (path.is_file() and sha256(path.read_bytes()) in scored):
        raise InputError(f"{path} holds a finished run's data or questions. Write to another name.")


Exports = Annotated[
    list[Path] | None,
    flags.option(
        "--export",
        "FILE",
        "Tables (.csv .md .tex), figures (.pdf .png), the page (.html), the best prompt (.yaml).",
        flags.OUTPUT,
    ),
]


def _export(
    report: Report,
    exports: Sequence[Path],
    items: Path | None,
    rows: Callable[[], Sequence[Record]],
) -> None:
    """Nothing is written until everything has been made."""
    makers = {path: partial(writer_for(path, EXPORTS), report) for path in exports}
    contents = {items: writer_for(items, ITEM_EXPORTS)(rows())} if items else {}
    contents |= {path: make() for path, make in makers.items()}
    for path in contents:
        _check_is_no_input(path, report.analyses)
    for path, content in contents.items():
        write_whole(path, content)
        log.info("Wrote %s", path)


def report(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="RUN", help="A run's folder, a folder of runs, or lm-eval's."),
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
    exports: Exports = None,
    name: Annotated[
        str | None,
        flags.option(
            "--only", "NAME", "Export one table or figure, such as best or curve.", flags.OUTPUT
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
    if name and (not exports or any(path.suffix.lower() in (".csv", ".yaml") for path in exports)):
        raise InputError(
            "--only picks what --export writes to a .md, .tex, .pdf, .png or .html file."
        )
    analyses = analyse(read_runs(folders), STUDY, rules, baseline, group_by)
    if group_by and not any(
        is_grouping(own, group_by) for a in analyses for own in a.groupings.values()
    ):
        raise InputError(
            f"No benchmark here has groups called {group_by!r}. Give --group-by to `zseval run`."
        )
    whole = run_report(analyses)
    _export(
        only(whole, name) if name else whole, exports or (), items, partial(predictions, analyses)
    )
    page = (newest(folders[0]) if len(folders) == 1 else new_folder("report")) / REPORT_FILE
    if len(folders) == 1 and names_results_file(folders[0]):
        page = folders[0].with_suffix(".html")
    if rules or baseline or group_by:  # the run's own report stays as it is
        page = page.with_stem("report-custom")
    try:
        above = folders[0].parent
        parent = above if is_run(folders[0]) and (above / REPORT_FILE).exists() else None
        write_whole(page, as_html(whole, page.parent, parent))
    except ZsevalError as error:  # a run that one may only read still gives its tables
        log.warning("%s --export FILE.html writes the page elsewhere.", error)
        show(whole, None, as_json)
    else:
        show(whole, page, as_json)


def compare(
    base: Annotated[Path, typer.Argument(metavar="BASE", help="One run's folder, or lm-eval's.")],
    others: Annotated[
        list[Path],
        typer.Argument(
            metavar="OTHER", help="Others, or a folder of them. Each is tested against BASE."
        ),
    ],
    margin: Annotated[
        float | None,
        flags.option("--margin", "POINTS", "The loss of accuracy that counts as no worse."),
    ] = None,
    check: Annotated[
        bool,
        flags.option("--check", None, "Exit 3 on a clear loss of accuracy, or past --max-bits."),
    ] = False,
    max_bits: Annotated[
        float,
        flags.option(
            "--max-bits", "PERCENT", "The rise in bits per byte that --check allows. Default: 5."
        ),
    ] = MAX_BITS_PERCENT,
    exports: Annotated[
        list[Path] | None,
        flags.option(
            "--export", "FILE", "Write the tables (.csv .md .tex) or a page (.html).", flags.OUTPUT
        ),
    ] = None,
    items: Annotated[
        Path | None,
        flags.option(
            "--items", "FILE", "Write the items that changed (.csv .jsonl .parquet).", flags.OUTPUT
        ),
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Say whether other models are better or worse than a base, on the items that they share.

    Example: zseval compare runs/base runs/tuned --check
    """
    first, records = one_run(base), read_runs(others)
    # A folder of checkpoints may hold the base too.
    records = [
        r for r in records if not (r.folder and first.folder and r.folder.samefile(first.folder))
    ] or records
    comparisons = against_first([first, *records], margin)
    causes = [
        f"{c.other.label}: {cause}" for c in comparisons if check for cause in failures(c, max_bits)
    ]
    whole = comparison_report(comparisons)
    _export(whole, exports or (), items, partial(changed_items, comparisons))
    if as_json:
        for caveat in whole.caveats:
            log.warning("%s", caveat)
        print_json(comparisons_json(comparisons))
    else:
        print_report(whole)
    if causes:
        raise CheckFailedError("\n".join(["The check failed.", *causes]))
    if check:
        log.info(
            "The check passed: accuracy is not clearly %s, with all its tests allowed for, "
            "and bits per byte did not clearly rise by over %g%% (--max-bits).",
            "worse" if margin is None else f"over {margin:g} points worse",
            max_bits,
        )
