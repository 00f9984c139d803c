"""The `zseval` command: its subcommands, its logging, and how failures become exit codes."""

import io
import logging
import os
import sys
from importlib import metadata
from typing import Annotated

import typer
from tqdm import tqdm

from zseval.backends.local.cpu.process import tune_process
from zseval.cli import data_commands, model_commands, paper_command, report_commands
from zseval.cli.help import PlainCommand, PlainGroup
from zseval.errors import ZsevalError, first_line
from zseval.extras import DISTRIBUTION
from zseval.report.document import printable

app = typer.Typer(
    cls=PlainGroup,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"zseval {metadata.version(DISTRIBUTION)}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
    debug: Annotated[
        bool, typer.Option("--debug", help="Show tracebacks and the libraries' logs.")
    ] = False,
) -> None:
    """Score language models on benchmarks or on your own questions, and learn whether a
    difference between two models, checkpoints or prompts is real.

    Example: zseval demo
    """


for _command in (
    model_commands.demo,
    model_commands.run,
    report_commands.report,
    report_commands.compare,
    paper_command.reproduce,
    data_commands.prompts,
    model_commands.score,
    model_commands.verify,
):
    app.command(cls=PlainCommand)(_command)
app.command(
    cls=PlainCommand,
    context_settings={
        "allow_extra_args": True,
        "ignore_unknown_options": True,
        "help_option_names": ["--help"],
    },
)(model_commands.lm_eval)
app.command("list", cls=PlainCommand)(data_commands.list_available)
app.command(cls=PlainCommand)(data_commands.data)
app.command(cls=PlainCommand)(data_commands.cache)


class _StderrLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        # tqdm clears any progress bar first, and draws it again below the message.
        tqdm.write(printable(prefix + record.getMessage()), file=sys.stderr)


_HANDLER = _StderrLog()


def _prepare_output(debug: bool) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    log = logging.getLogger("zseval")
    log.addHandler(_HANDLER)
    log.setLevel(logging.INFO)
    if not debug:  # transformers advises on things that zseval checks itself
        os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def _explained(error: Exception) -> ZsevalError:
    if isinstance(error, ZsevalError):
        return error
    if isinstance(error, OSError):
        return ZsevalError(
            f"{first_line(error)}. Check the path, its permissions and the free space."
        )
    return ZsevalError(f"{type(error).__name__}: {first_line(error)}. --debug shows the traceback.")


def run_app() -> None:
    # --debug is taken out here, so that it works in any position.
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    debug = "--debug" in sys.argv
    _prepare_output(debug)
    tune_process()
    try:
        app(arguments, prog_name="zseval")
    except Exception as error:
        if debug or isinstance(error, BrokenPipeError):
            raise
        failure = _explained(error)
        print(f"Error: {printable(str(failure))}", file=sys.stderr)
        sys.exit(failure.exit_code)
