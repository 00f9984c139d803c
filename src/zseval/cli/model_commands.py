"""The commands that run a model."""

import json
import logging
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from zseval.analysis.records.runs import runs_json
from zseval.backends.scorers import open_source, stored_scorer
from zseval.cli import flags
from zseval.cli.flag_values import with_settings
from zseval.cli.report_commands import print_comparison, show
from zseval.cli.request_file import read_requests
from zseval.errors import ZsevalError
from zseval.evaluation import Evaluator
from zseval.extras import import_extra
from zseval.models.files.expansion import expand, loaded_targets
from zseval.names import in_words
from zseval.report.check_outcome import check_records, passing_message
from zseval.report.document import printable
from zseval.report.render.terminal import say
from zseval.scoring.backend import FailedSelfCheckError
from zseval.settings import BudgetSettings, ModelSettings, TaskSettings
from zseval.sweep import sweep
from zseval.tasks.sources import SAMPLE

log = logging.getLogger(__name__)

DEMO_MODEL = "google/flan-t5-small"


def demo(out: flags.Out = None) -> None:
    """Try zseval on a built-in sample of questions, with a small model.

    The sample's 150 questions are model-written and model-labelled, so only the model,
    google/flan-t5-small, is downloaded.

    Example: zseval demo
    """
    log.info("%s on the built-in sample, which is model-written and model-labelled", DEMO_MODEL)
    report, page = sweep(Evaluator(benchmarks=SAMPLE), expand([DEMO_MODEL], []), out)
    show(report, page)
    say("\nFor 50 items of each real benchmark (without --sample, all 6,013):")
    command = "zseval" if shutil.which("zseval") else shlex.quote(sys.argv[0])
    print(f"  {command} run openai-community/gpt2 --sample 50")


@with_settings
def run(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL",
            help="A Hub id, a model or adapter folder, a folder of checkpoints, a .gguf file, or "
            "with --loader any checkpoint.",
        ),
    ],
    task: TaskSettings,
    settings: ModelSettings,
    budget: BudgetSettings,
    out: flags.Out = None,
    labels: flags.Labels = None,
    as_json: flags.Json = False,
) -> None:
    """Score models on benchmarks or on your own questions, and write a report.

    Several models or checkpoints are compared, and the first is their base. With no other flags,
    it tests on five commonsense benchmarks whether calibration and an engineered prompt help.

    If it is interrupted, the same command resumes from the cache.

    Example: zseval run openai-community/gpt2 -b copa --out runs/gpt2
    """
    targets = (loaded_targets if settings.loader else expand)(models, labels or [])
    log.info("Reading the questions")
    is_checked_against_the_first = budget.against is None and len(targets) > 1
    of_each_model = BudgetSettings(time=budget.time) if is_checked_against_the_first else budget
    evaluator = Evaluator(**vars(task), **vars(settings), **vars(of_each_model))
    report, page = sweep(evaluator, targets, out, limits=budget)
    if budget.against is None and not budget.needs_a_base:
        show(report, page, as_json)
        return

    comparison = report.comparison
    checks = report.checks
    scored = comparison.every_run[0 if is_checked_against_the_first else 1 :]
    records = runs_json(scored, comparison) if as_json else None
    if records and checks:
        records["comparison"]["check"] = check_records(checks)
    print_comparison(report, records)
    log.info("Details: %s", page)
    if checks:
        log.info("%s", passing_message(comparison, checks))


@with_settings
def score(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A Hub id, a folder or a .gguf file.")
    ],
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help='JSON Lines of {"context", "continuation"}.')
    ],
    settings: ModelSettings,
) -> None:
    """Print the log-probability of each continuation in a file.

    The output is JSON Lines of {"logprob", "tokens"}, in order. By default a context and its
    continuation are tokenised together.

    Example: zseval score openai-community/gpt2 requests.jsonl
    """
    groups = read_requests(file, settings.tokenize or "joint")
    log.info("%s requests", f"{len(groups):,}")
    with stored_scorer(open_source(model, settings)) as scorer:
        for result in scorer.score(groups).scores:
            print(json.dumps({"logprob": result.logprob, "tokens": result.tokens}))


@with_settings
def verify(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A Hub id, a folder or a .gguf file.")
    ],
    settings: ModelSettings,
) -> None:
    """Check on this device that zseval's fast scoring agrees with a plain forward pass.

    It scores sample prompts both ways, and exits with code 1 if a gap is too large for the dtype.

    Example: zseval verify openai-community/gpt2 --dtype bfloat16
    """
    from zseval.verification import verify_model  # imports torch, which takes seconds

    try:
        info, found = verify_model(model, settings)
    except FailedSelfCheckError as failure:
        say(f"The {failure.path} path DOES NOT agree with the plain scorer.", "bold")
        raise ZsevalError(
            f"Here {failure.fault}. A run that notices this takes a slower path. Try --dtype "
            "float32, and report this fault."
        ) from failure
    outcome = "agrees with" if found.agrees else "DOES NOT agree with"
    say(f"The {in_words(found.paths)} path {outcome} the plain scorer.", "bold")
    print(f"Model        {printable(info.id)}, in {info.dtype} on {info.device}")
    print(f"Largest gap  {found.largest_gap:.2g} nats, over {found.requests} sample requests")
    nats, share = found.tolerance
    print(f"Allowed gap  {nats:g} nats, plus {100 * share:g}% of each request's score")
    speed = found.requests / found.seconds
    plain_speed = found.requests / found.plain_seconds
    print(f"Speed        {speed:,.1f} requests a second; the plain scorer does {plain_speed:,.1f}")
    if found.peak_bytes:
        print(f"Peak memory  {found.peak_bytes / 1e9:.1f} GB")
    if not found.agrees:
        raise ZsevalError("Do not trust these scores. Try --dtype float32, and report this fault.")


def lm_eval(context: typer.Context) -> None:
    """Run lm-eval's own command line, with zseval's engine as the model.

    Every argument goes to lm-eval; `zseval lm-eval run -h` lists them.

    Example: zseval lm-eval --model_args pretrained=gpt2 --tasks arc_easy --device cpu
    """
    log.info("Starting lm-eval")
    import_extra("lm_eval", "lm-eval")
    from zseval.integrations.harness import run_command_line

    run_command_line(context.args)
    if "--tasks" in " ".join(context.args) or "-t" in context.args:
        log.info(
            "For intervals, paired tests and an item browser, give lm-eval --log_samples "
            "--output_path DIR, then run `zseval report DIR` or `zseval compare DIR OTHER`."
        )
