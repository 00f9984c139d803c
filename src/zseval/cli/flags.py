"""The flags that several commands share, and how they become settings."""

import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

import typer

from zseval.errors import InputError
from zseval.settings import ROLES_OF_SEVERAL_COLUMNS, gather

WHAT, FILES, MODEL, OUTPUT = "What to score", "Your own question files", "Model", "Output"


def option(names: str, metavar: str | None, help: str, panel: str | None = None) -> Any:
    return typer.Option(
        *names.split(), metavar=metavar, help=help, rich_help_panel=panel, show_default=False
    )


DataDir = Annotated[
    Path | None, option("--data-dir", "DIR", "The benchmarks' folder. Also ZSEVAL_DATA_DIR.", WHAT)
]
Device = Annotated[
    str | None,
    option(
        "--device",
        "NAME",
        "cpu, cuda, cuda:N, mps, or auto to spread over the GPUs. Default: cuda if present.",
        MODEL,
    ),
]
SuiteFlag = Annotated[
    str | None,
    option(
        "--suite",
        "NAME|FILE",
        "paper, commonsense, card or a file. Beside it, -b picks or adds; -f and -r add.",
        WHAT,
    ),
]
# One flag for each field of the settings, in the order of --help.
FLAGS: dict[str, Any] = {
    "suite": SuiteFlag,
    "benchmarks": Annotated[
        list[str] | None,
        option(
            "-b --benchmark",
            "NAME|FILE",
            "A benchmark, sample:NAME, FILE or NAME=FILE; repeatable. Default: the paper's five.",
            WHAT,
        ),
    ],
    "formats": Annotated[
        list[str] | None,
        option(
            "-f --format",
            "NAME|FILE",
            "A format, a template file, a folder of them, or all; "
            "repeatable. Default: plain and listed.",
            WHAT,
        ),
    ],
    "rules": Annotated[
        list[str] | None,
        option("-r --rule", "NAME", "A rule or all; repeatable. Default: sum and pmi.", WHAT),
    ],
    "shots": Annotated[
        int | None, option("--shots", "K", "Put K solved examples before each question.", WHAT)
    ],
    "examples": Annotated[
        str | None, option("--examples", "FILE", "Take the examples from this question file.", WHAT)
    ],
    "variants": Annotated[
        int | None, option("--variants", "N", "Add N rewordings of cloze and of letters.", WHAT)
    ],
    "split": Annotated[
        str | None,
        option("--split", "NAME", "dev (default), test, or harness for lm-eval's items.", WHAT),
    ],
    "limit": Annotated[
        int | None, option("--limit", "N", "The first N items of each benchmark.", WHAT)
    ],
    "sample": Annotated[
        int | None, option("--sample", "N", "N random items of each benchmark.", WHAT)
    ],
    "seed": Annotated[
        int | None, option("--seed", "S", "The seed of all that is drawn. Default: 0.", WHAT)
    ],
    "data_dir": DataDir,
    "columns": Annotated[
        list[str] | None,
        option(
            "--column",
            "ROLE=NAME",
            "A role's column: question, context, id; options (A,B,C) "
            "and answer, or correct and wrong.",
            FILES,
        ),
    ],
    "kind": Annotated[
        str | None,
        option("--kind", "KIND", "What items are: question (default), completion or blank.", FILES),
    ],
    "split_options": Annotated[
        str | None,
        option(
            "--split-options",
            "TEXT",
            "What parts the options in one cell, such as ';', or none.",
            FILES,
        ),
    ],
    "answers": Annotated[
        str | None,
        option("--answers", "KIND", "What answers are: letter, text, from-0 or from-1.", FILES),
    ],
    "sheet": Annotated[str | None, option("--sheet", "NAME", "The sheet of a workbook.", FILES)],
    "encoding": Annotated[
        str | None, option("--encoding", "NAME", "The file's encoding, such as cp1250.", FILES)
    ],
    "group_by": Annotated[
        str | None,
        option(
            "--group-by",
            "COLUMN",
            "Also give accuracy by this column, or by MMLU's subject.",
            FILES,
        ),
    ],
    "device": Device,
    "dtype": Annotated[
        str | None,
        option(
            "--dtype",
            "NAME",
            "float32, bfloat16 or float16. Default: float32 on a CPU, the checkpoint's on a GPU.",
            MODEL,
        ),
    ],
    "revision": Annotated[
        str | None, option("--revision", "REV", "A Hub branch, tag or commit.", MODEL)
    ],
    "tokenizer": Annotated[
        str | None,
        option(
            "--tokenizer", "NAME", "Another tokenizer's Hub id, folder or tokenizer.json.", MODEL
        ),
    ],
    "trust_remote_code": Annotated[
        bool, option("--trust-remote-code", None, "Run the model's own code.", MODEL)
    ],
    "tokenize": Annotated[
        str | None,
        option("--tokenize", "HOW", "Encode context and continuation joint or separate.", MODEL),
    ],
    "chat": Annotated[bool, option("--chat", None, "Send each context as a chat message.", MODEL)],
    "system": Annotated[
        str | None, option("--system", "TEXT", "A system message for --chat.", MODEL)
    ],
    "bos": Annotated[
        bool | None,
        option(
            "--bos/--no-bos",
            None,
            "Start each context with the start token, or never. Default: as the model needs.",
            MODEL,
        ),
    ],
    "max_length": Annotated[
        int | None,
        option("--max-length", "N", "Give the model at most N tokens. Default: its limit.", MODEL),
    ],
    "batch_tokens": Annotated[
        int | None, option("--batch-tokens", "N", "Tokens per batch.", MODEL)
    ],
    "workers": Annotated[int | None, option("--workers", "N", "Score on N Ray workers.", MODEL)],
    "server": Annotated[
        str | None,
        option(
            "--server",
            "URL",
            "Score through llama-server, vLLM or SGLang. Its key is ZSEVAL_SERVER_KEY.",
            MODEL,
        ),
    ],
    "cache": Annotated[
        bool, option("--no-cache", None, "Neither read nor write cached scores.", OUTPUT)
    ],
}

PublishedBenchmarks = Annotated[
    list[str] | None,
    option("-b --benchmark", "NAME", "A benchmark; repeatable. Default: the five.", WHAT),
]
Out = Annotated[
    Path | None, option("--out", "DIR", "The run's folder. Default: a new one under runs/.", OUTPUT)
]
Labels = Annotated[
    list[str] | None,
    option("--label", "NAME", "The model's name in results; once per model.", OUTPUT),
]
Json = Annotated[bool, option("--json", None, "Print JSON.", OUTPUT)]


def _parse_columns(pairs: list[str] | None) -> dict[str, list[str]] | None:
    """Return the column names by role. A repeated `options=` or `wrong=` adds columns."""
    columns: dict[str, list[str]] = {}
    for pair in pairs or ():
        role, _, name = pair.partition("=")
        if not name or (role in columns and role not in ROLES_OF_SEVERAL_COLUMNS):
            raise InputError(
                f"--column takes ROLE=NAME once per role, such as question=Prompt, not {pair!r}."
            )
        columns.setdefault(role, []).append(name)
    return columns or None


# Where a flag's value is not its field's: how to read it, and its default.
_CONVERTED: dict[str, tuple[Callable[[Any], Any], Any]] = {
    "columns": (_parse_columns, None),
    "cache": (lambda no_cache: not no_cache, False),
}


def _flags_of(settings: type) -> list[Parameter]:
    defaults = {own.name: own.default for own in fields(settings)}
    defaults |= {name: default for name, (_, default) in _CONVERTED.items() if name in defaults}
    return [
        Parameter(name, Parameter.KEYWORD_ONLY, default=defaults[name], annotation=flag)
        for name, flag in FLAGS.items()
        if name in defaults
    ]


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a flag for each field of the settings that it takes."""
    own = inspect.signature(command).parameters
    kinds: dict[str, Any] = {
        name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)
    }

    @wraps(command, assigned=("__name__", "__doc__"))
    def call(**given: Any) -> None:
        given |= {
            name: read(given[name]) for name, (read, _) in _CONVERTED.items() if name in given
        }
        command(
            **{name: gather(kinds[name], given) if name in kinds else given[name] for name in own}
        )

    shown = [
        flag.replace(kind=Parameter.KEYWORD_ONLY)
        for name, parameter in own.items()
        for flag in (_flags_of(kinds[name]) if name in kinds else [parameter])
    ]
    call.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    call.__annotations__ = {flag.name: flag.annotation for flag in shown}
    return call
