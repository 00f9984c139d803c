"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from zseval.core import InputError

WHAT, FILES, MODEL, OUTPUT = "What to score", "Your own question files", "Model", "Output"


def option(names: str, metavar: str | None, help: str, panel: str | None = None) -> Any:
    return typer.Option(
        *names.split(), metavar=metavar, help=help, rich_help_panel=panel, show_default=False
    )


Benchmarks = Annotated[
    list[str] | None,
    option(
        "-b --benchmark",
        "NAME|FILE",
        "A benchmark, sample:NAME or a question file; repeatable. Default: the five.",
        WHAT,
    ),
]
PublishedBenchmarks = Annotated[
    list[str] | None,
    option("-b --benchmark", "NAME", "A benchmark; repeatable. Default: the five.", WHAT),
]
Formats = Annotated[
    list[str] | None,
    option(
        "-f --format",
        "NAME|FILE",
        "A format, a template file or all; repeatable. Default: plain and listed.",
        WHAT,
    ),
]
Rules = Annotated[
    list[str] | None,
    option("-r --rule", "NAME", "A rule or all; repeatable. Default: sum and pmi.", WHAT),
]
Split = Annotated[
    str, option("--split", "NAME", "dev (default), test, or harness for lm-eval's items.", WHAT)
]
Limit = Annotated[int | None, option("--limit", "N", "The first N items of each benchmark.", WHAT)]
Sample = Annotated[int | None, option("--sample", "N", "N random items of each benchmark.", WHAT)]
Seed = Annotated[int, option("--seed", "S", "The seed of --sample. Default: 0.", WHAT)]
DataDir = Annotated[
    Path | None, option("--data-dir", "DIR", "The benchmarks' folder. Also ZSEVAL_DATA_DIR.", WHAT)
]

Columns = Annotated[
    list[str] | None,
    option(
        "--column",
        "ROLE=NAME",
        "The column of a role: question, options (A,B,C for several), answer, context or id.",
        FILES,
    ),
]
Answers = Annotated[
    str | None,
    option("--answers", "KIND", "What answers are: letter, text, from-0 or from-1.", FILES),
]
Sheet = Annotated[str | None, option("--sheet", "NAME", "The sheet of a workbook.", FILES)]
Encoding = Annotated[
    str | None, option("--encoding", "NAME", "The file's encoding, such as cp1250.", FILES)
]
GroupBy = Annotated[
    str | None, option("--group-by", "COLUMN", "Also give accuracy by this column.", FILES)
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
Dtype = Annotated[
    str | None,
    option(
        "--dtype",
        "NAME",
        "float32, bfloat16 or float16. Default: float32 on a CPU, the checkpoint's on a GPU.",
        MODEL,
    ),
]
Revision = Annotated[str | None, option("--revision", "REV", "A Hub branch, tag or commit.", MODEL)]
Tokenizer = Annotated[
    str | None, option("--tokenizer", "NAME", "Another tokenizer's Hub id or folder.", MODEL)
]
TrustRemoteCode = Annotated[
    bool, option("--trust-remote-code", None, "Run the model's own code.", MODEL)
]
Tokenize = Annotated[
    str | None,
    option("--tokenize", "HOW", "Encode context and continuation joint or separate.", MODEL),
]
Chat = Annotated[bool, option("--chat", None, "Send each context as a chat message.", MODEL)]
System = Annotated[str | None, option("--system", "TEXT", "A system message for --chat.", MODEL)]
BatchTokens = Annotated[int | None, option("--batch-tokens", "N", "Tokens per batch.", MODEL)]
Workers = Annotated[int | None, option("--workers", "N", "Score on N Ray workers.", MODEL)]

Out = Annotated[
    Path | None, option("--out", "DIR", "The run's folder. Default: a new one under runs/.", OUTPUT)
]
Labels = Annotated[
    list[str] | None,
    option("--label", "NAME", "The model's name in results; once per model.", OUTPUT),
]
Json = Annotated[bool, option("--json", None, "Print JSON.", OUTPUT)]
NoCache = Annotated[
    bool, option("--no-cache", None, "Neither read nor write cached scores.", OUTPUT)
]


def parse_columns(pairs: list[str] | None) -> dict[str, str]:
    """A repeated `options=` adds columns."""
    columns: dict[str, str] = {}
    for pair in pairs or ():
        role, _, name = pair.partition("=")
        if not name or (role in columns and role != "options"):
            raise InputError(
                f"--column takes ROLE=NAME once per role, such as question=Prompt, not {pair!r}."
            )
        columns[role] = f"{columns[role]},{name}" if role in columns else name
    return columns
