"""`zseval reproduce`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from zseval.analysis.records.runs import runs_json
from zseval.cli import flags
from zseval.cli.report_commands import print_json
from zseval.errors import InputError, check_name
from zseval.evaluation import Evaluator
from zseval.files import write_whole
from zseval.models.files.expansion import Target
from zseval.paper import published
from zseval.paper.study_report import study_report
from zseval.report.document import Report
from zseval.report.figures import size
from zseval.report.render.exports import EXPORTS, only, writer_for
from zseval.report.render.terminal import print_report, print_table, say
from zseval.sweep import sweep
from zseval.tasks.catalog import PAPER_FIVE

log = logging.getLogger(__name__)

_FIGURE_WRITERS = {suffix: EXPORTS[suffix] for suffix in (".pdf", ".png")}


def _print_as_json(report: Report) -> None:
    results = []
    for analysis in report.analyses:
        results += published.results_beside_published(analysis)
    print_json(runs_json(report.analyses, report.comparison) | {"results": results})


def _print_for_people(report: Report, as_published: bool) -> None:
    analyses = report.analyses
    if len(analyses) > 1:
        print_report(report)
    else:
        say(report.answer, "bold")
        say()
        print_table(published.table_beside_published(analyses))
    if as_published:
        say("T5's figures are a replay of the paper's conditions, with padding unmasked.")
    elif any(analysis.info.model.family == "t5" for analysis in analyses):
        say(
            "T5's figures are expected to differ, since the paper's code let the model read its "
            "padding. --as-published repeats that, to get the paper's own."
        )


def reproduce(
    models: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="MODEL", help="Any of the paper's 11 models. Default: the three smallest."
        ),
    ] = None,
    as_published: Annotated[
        bool,
        flags.option(
            "--as-published",
            None,
            "Score T5 as the paper did, with its padding left unmasked.",
            flags.MODEL,
        ),
    ] = False,
    benchmarks: flags.PublishedBenchmarks = None,
    data_dir: flags.DataDir = None,
    device: flags.Device = None,
    out: flags.Out = None,
    figure: Annotated[
        Path | None,
        flags.option(
            "--figure",
            "FILE",
            "With several models, write the figure of gain against size (.pdf .png).",
            flags.OUTPUT,
        ),
    ] = None,
    no_cache: flags.NoCache = False,
    as_json: flags.Json = False,
) -> None:
    """Repeat the paper's measurements, and set them beside its published figures.

    The paper is the study of calibration and prompts that `zseval run` follows by default. Models
    are run in float32. With several, it says which of the paper's findings they support.

    Example: zseval reproduce google/flan-t5-small -b copa --as-published
    """
    names = dict.fromkeys(map(published.paper_model, models or published.SMALLEST_MODELS))
    chosen = [
        check_name("benchmark of the paper", name, PAPER_FIVE) for name in benchmarks or PAPER_FIVE
    ]
    # A wrong name must show before hours of scoring.
    draw_figure = writer_for(figure, _FIGURE_WRITERS) if figure else None
    if figure and len(names) == 1:
        raise InputError("--figure draws gains against size. Name two models or more.")
    evaluator_class = Evaluator
    if as_published:
        from zseval.paper.replay import ReplayingEvaluator  # imports torch

        evaluator_class = ReplayingEvaluator
    log.info("Reading the questions")
    evaluator = evaluator_class(
        benchmarks=chosen, data_dir=data_dir, device=device, dtype="float32", cache=not no_cache
    )
    targets = [Target(name, name, None) for name in names]
    report, page = sweep(evaluator, targets, out, study_report)
    if as_json:
        _print_as_json(report)
    else:
        _print_for_people(report, as_published)
    if figure and draw_figure:
        write_whole(figure, draw_figure(only(report, size.NAME)))
        log.info("Wrote %s", figure)
    log.info("Details: %s", page)
