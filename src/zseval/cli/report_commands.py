"""The commands that read stored runs."""

import json
import logging
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from zseval.analysis.compare.check import check_if_asked
from zseval.analysis.records.comparisons import comparison_json
from zseval.analysis.records.items import changed_items, predictions
from zseval.analysis.records.runs import runs_json
from zseval.analysis.run.analysis import Analysis, analyse
from zseval.cli import flags
from zseval.cli.flag_values import with_settings
from zseval.errors import InputError, ZsevalError
from zseval.files import sha256, write_whole
from zseval.report.check_outcome import check_records, passing_message
from zseval.report.document import Report
from zseval.report.render.exports import ITEM_EXPORTS, only, writer_for, writers_under
from zseval.report.render.html import as_html
from zseval.report.render.model_card import MODEL_INDEX
from zseval.report.render.terminal import print_report
from zseval.report.reports import comparison_report, run_report
from zseval.results.compare import against_first, is_of_trainings, one_run
from zseval.results.recipes import Judging, compare_recipes
from zseval.settings import BudgetSettings
from zseval.store.folders import CUSTOM_REPORT_FILE, REPORT_FILE, new_folder, newest, read_runs
from zseval.store.lm_eval.logs import names_results_file
from zseval.store.record import RunRecord
from zseval.store.run_files import TABLE_FILES, is_run
from zseval.types import Record

log = logging.getLogger(__name__)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def show(report: Report, page: Path | None, as_json: bool = False) -> None:
    if as_json:
        print_json(runs_json(report.analyses, report.comparison))
    else:
        print_report(report)
    if page:
        log.info("Details: %s", page)


def _check_is_no_input(path: Path, analyses: Sequence[Analysis]) -> None:
    """Refuse to write over a run's tables, or over a file of questions that it scored."""
    benchmarks = [benchmark for run in analyses for benchmark in run.info.plan.benchmarks]
    question_files = {digest for benchmark in benchmarks for digest in benchmark.sha256.values()}
    is_table = path.name in TABLE_FILES and is_run(path.parent)
    if is_table or (path.is_file() and sha256(path.read_bytes()) in question_files):
        raise InputError(f"{path} holds a finished run's data or questions. Write to another name.")


Exports = Annotated[
    list[Path] | None,
    flags.option(
        "--export",
        "FILE",
        "Write the tables (.csv .md .tex), the figures (.pdf .png), the page (.html) or the best "
        "prompt (.yaml); repeatable.",
        flags.OUTPUT,
    ),
]


def _export(
    report: Report,
    exports: Sequence[Path],
    items: Path | None,
    item_records: Callable[[], Sequence[Record]],
    only_name: str | None = None,
) -> None:
    """Write the files that were asked for, but only once every one of them has been made."""
    if only_name:
        report = only(report, only_name)
    writers = {path: writer_for(path, writers_under(only_name)) for path in exports}
    contents = {}
    if items:
        write_items = writer_for(items, ITEM_EXPORTS)
        contents[items] = write_items(item_records())
    for path, write in writers.items():
        contents[path] = write(report)
    for path in contents:
        _check_is_no_input(path, report.analyses)
    for path, content in contents.items():
        write_whole(path, content)
        log.info("Wrote %s", path)


def _check_outputs_fit(
    name: str | None, exports: Sequence[Path], items: Path | None, judging: Judging
) -> None:
    if items and (judging.last or 1) > 1:
        raise InputError("--items lists the answers at one step. Give --step in place of --last.")
    if name:
        _check_only_fits(name, exports)


def _check_only_fits(name: str, exports: Sequence[Path]) -> None:
    suffixes = {path.suffix.lower() for path in exports}
    if name == MODEL_INDEX:
        if suffixes != {".yaml"}:
            raise InputError(f"--only {MODEL_INDEX} writes YAML. Give --export card.yaml with it.")
    elif not suffixes or suffixes & {".csv", ".yaml"}:
        raise InputError(
            "--only picks what --export writes to a .md, .tex, .pdf, .png or .html file, and "
            f"--only {MODEL_INDEX} writes a model card's figures to a .yaml file."
        )


def _page_for(folders: Sequence[Path], is_custom: bool) -> Path:
    """Choose where a report's page goes. A custom one leaves the run's own page as it is."""
    if len(folders) > 1:
        page = new_folder("report") / REPORT_FILE
    elif names_results_file(folders[0]):
        page = folders[0].with_suffix(".html")
    else:
        page = newest(folders[0]) / REPORT_FILE
    return page.with_name(CUSTOM_REPORT_FILE) if is_custom else page


def _folder_above(run: Path) -> Path | None:
    """Find the folder of runs whose page this run's page should link back to."""
    above = Path(os.path.normpath(run / os.pardir))  # unlike .parent, this also works for "."
    return above if is_run(run) and (above / REPORT_FILE).exists() else None


@with_settings
def report(
    folders: Annotated[
        list[Path],
        typer.Argument(
            metavar="RUN", help="A run's folder, a folder of runs, or lm-eval's output."
        ),
    ],
    judging: Judging,
    rules: Annotated[
        list[str] | None,
        flags.option(
            "-r --rule",
            "NAME",
            "Pick the answers by another rule, or by all that the stored scores allow; repeatable. "
            "Default: the run's rules.",
        ),
    ] = None,
    baseline: Annotated[
        str | None,
        flags.option(
            "--baseline",
            "FORMAT:RULE",
            "Test every other format and rule against this pair, such as cloze:sum.",
        ),
    ] = None,
    group_by: Annotated[
        str | None, flags.option("--group-by", "subject", "Also give MMLU's accuracy by subject.")
    ] = None,
    exports: Exports = None,
    name: Annotated[
        str | None,
        flags.option(
            "--only",
            "NAME",
            "Export one table or figure, such as card, size, best, curve or its panel curve:2; "
            "or all. With a .yaml file, "
            "model-index writes the figures for a model card on the Hub.",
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
    """Show the results of finished runs, and export their tables and figures.

    It writes report.html again from the stored scores, and needs no model, data or network.

    Example: zseval report runs/gpt2 --baseline plain:sum --export table.tex
    """
    _check_outputs_fit(name, exports or (), items, judging)
    if judging.is_asked:
        if baseline or group_by:
            flag = "--baseline" if baseline else "--group-by"
            raise InputError(
                f"{flag} looks inside single runs. Drop it, or drop --seeds, --step and --last."
            )
        whole = comparison_report(compare_recipes(folders, judging, rules=rules, with_curves=True))
        analyses = whole.analyses
    else:
        analyses = analyse(read_runs(folders), rules, baseline, group_by)
        whole = run_report(analyses)
    _export(whole, exports or (), items, partial(predictions, analyses), name)
    # A lone recipe's folder may already have a page, on which its seeds are single runs.
    is_custom = bool(rules or baseline or group_by) or (judging.is_asked and len(folders) == 1)
    page = _page_for(folders, is_custom)
    try:
        write_whole(page, as_html(whole, page.parent, _folder_above(folders[0])))
    except ZsevalError as error:  # a run that one may only read still gives its tables
        log.warning("%s --export FILE.html writes the page elsewhere.", error)
        show(whole, None, as_json)
    else:
        show(whole, page, as_json)


@with_settings
def compare(
    base: Annotated[
        Path,
        typer.Argument(
            metavar="BASE", help="The run to compare with: its folder, or lm-eval's output."
        ),
    ],
    others: Annotated[
        list[Path],
        typer.Argument(
            metavar="OTHER", help="Other runs, or a folder of them. Each is tested against BASE."
        ),
    ],
    judging: Judging,
    margin: Annotated[float | None, flags.option("--margin", "POINTS", flags.MARGIN_HELP)] = None,
    check: Annotated[bool, flags.option("--check", None, flags.CHECK_HELP)] = False,
    max_bits: Annotated[
        float | None, flags.option("--max-bits", "PERCENT", flags.MAX_BITS_HELP)
    ] = None,
    max_kl: Annotated[float | None, flags.option("--max-kl", "NATS", flags.MAX_KL_HELP)] = None,
    exports: Annotated[
        list[Path] | None,
        flags.option(
            "--export",
            "FILE",
            "Write the tables (.csv .md .tex), a page (.html) or the figures "
            "(.pdf .png); repeatable.",
            flags.OUTPUT,
        ),
    ] = None,
    name: Annotated[
        str | None,
        flags.option(
            "--only",
            "NAME",
            "Export one table or figure, such as card, size or recipes; or all.",
            flags.OUTPUT,
        ),
    ] = None,
    items: Annotated[
        Path | None,
        flags.option(
            "--items",
            "FILE",
            "Write the items that changed, or with --seeds each seed's predictions "
            "(.csv .jsonl .parquet).",
            flags.OUTPUT,
        ),
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Say whether other models are better or worse than a base, on the items that they share.

    Example: zseval compare runs/base runs/tuned --check
    """
    limits = BudgetSettings(check=check, max_bits=max_bits, max_kl=max_kl)
    _check_outputs_fit(name, exports or (), items, judging)
    if is_of_trainings(base, judging):
        comparison = compare_recipes(
            [base, *others], judging, margin=margin, with_curves=bool(exports)
        )
    else:
        base_record = one_run(base)
        comparison = against_first([base_record, *_without(base_record, read_runs(others))], margin)
    if comparison.has_seeds:
        item_records = partial(predictions, comparison.every_run)
    else:
        item_records = partial(changed_items, comparison)
    checks = check_if_asked(comparison, limits)
    whole = comparison_report(comparison, checks)
    _export(whole, exports or (), items, item_records, name)
    of_the_check = {"check": check_records(checks)} if checks else {}
    print_comparison(whole, comparison_json(comparison) | of_the_check if as_json else None)
    if checks:
        log.info("%s", passing_message(comparison, checks))


def print_comparison(report: Report, as_json: Record | None) -> None:
    """Print the report, or else this JSON, with the caveats that it lacks as warnings."""
    if as_json is None:
        print_report(report)
        return
    for caveat in (*report.flags, *report.caveats):
        log.warning("%s", caveat)
    print_json(as_json)


def _without(base: RunRecord, records: list[RunRecord]) -> list[RunRecord]:
    """Leave out the base, which a folder of checkpoints may hold too, unless it is all there is."""
    if base.folder is None:
        return records
    others = [
        record
        for record in records
        if record.folder is None or not record.folder.samefile(base.folder)
    ]
    return others or records
