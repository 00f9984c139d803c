"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

WHAT = "What to score"
FILES = "Your own question files"
MODEL = "Model"
BUDGET = "Within a time, or against a base"
OUTPUT = "Output"


def option(names: str, metavar: str | None, help: str, panel: str | None = None) -> Any:
    """Declare a flag. `names` is its spellings with spaces between them, as in "-r --rule"."""
    return typer.Option(
        *names.split(), metavar=metavar, help=help, rich_help_panel=panel, show_default=False
    )


DataDir = Annotated[
    Path | None,
    option(
        "--data-dir",
        "DIR",
        "Where the benchmarks' files are kept. Default: ZSEVAL_DATA_DIR, if it is set.",
        WHAT,
    ),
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
        "A set of benchmarks with their prompts and rules: a name from `zseval list`, or a file. "
        "With it, -b picks or adds benchmarks, and -f and -r add formats and rules.",
        WHAT,
    ),
]
Skip = Annotated[
    list[str] | None,
    option("--skip", "BENCHMARK", "Leave this benchmark out of the suite; repeatable.", WHAT),
]
NoCache = Annotated[
    bool, option("--no-cache", None, "Neither read nor write cached scores.", OUTPUT)
]
# `compare` has these flags too.
CHECK_HELP = (
    "Exit with code 3 if the check does not pass. Accuracy must not be significantly worse, unless "
    "--margin allows the loss. Bits per byte must be shown to stay within --max-bits."
)
MARGIN_HELP = "Also test whether any loss of accuracy is smaller than this many points."
MAX_BITS_HELP = (
    "How far --check lets bits per byte rise (lower is better). "
    "Default: 5 for right answers, and 1 for a text."
)
MAX_KL_HELP = "The highest mean KL divergence from the base that --check lets pass."

# One flag for each field of the settings, in the order of --help.
FLAGS: dict[str, Any] = {
    "suite": SuiteFlag,
    "benchmarks": Annotated[
        list[str] | None,
        option(
            "-b --benchmark",
            "NAME|FILE",
            "A benchmark from `zseval list`, or your own questions as FILE or NAME=FILE, where "
            "FILE may be hf://datasets/OWNER/NAME/FILE; "
            "repeatable. Default: csqa, copa, obqa, piqa and siqa.",
            WHAT,
        ),
    ],
    "skip": Skip,
    "formats": Annotated[
        list[str] | None,
        option(
            "-f --format",
            "NAME|FILE",
            "How the prompt is worded: a format from `zseval list`, a template file, a folder of "
            "them, or all; repeatable. Default: plain and listed.",
            WHAT,
        ),
    ],
    "rules": Annotated[
        list[str] | None,
        option(
            "-r --rule",
            "NAME",
            "How the options' scores pick an answer: a rule from `zseval list`, or all; "
            "repeatable. Default: sum (the most likely option) and pmi (calibrated).",
            WHAT,
        ),
    ],
    "shots": Annotated[
        int | None, option("--shots", "K", "Put K solved examples before each question.", WHAT)
    ],
    "examples": Annotated[
        str | None, option("--examples", "FILE", "Take the examples from this question file.", WHAT)
    ],
    "variants": Annotated[
        int | None,
        option(
            "--variants", "N", "Also try N other wordings of the formats cloze and letters.", WHAT
        ),
    ],
    "kl": Annotated[
        bool | None,
        option(
            "--kl/--no-kl",
            None,
            "On each text, measure every later model's KL divergence from the first.",
            WHAT,
        ),
    ],
    "split": Annotated[
        str | None,
        option("--split", "NAME", "dev (default), test, or harness for lm-eval's items.", WHAT),
    ],
    "limit": Annotated[
        int | None, option("--limit", "N", "Score only the first N items of each benchmark.", WHAT)
    ],
    "sample": Annotated[
        int | None, option("--sample", "N", "Score only N random items of each benchmark.", WHAT)
    ],
    "seed": Annotated[
        int | None,
        option("--seed", "S", "The seed for samples, examples and wordings. Default: 0.", WHAT),
    ],
    "data_dir": DataDir,
    "columns": Annotated[
        list[str] | None,
        option(
            "--column",
            "ROLE=NAME",
            "Say which column holds what, as in question=Prompt or options=A,B,C; repeatable. The "
            "roles are question, context, id, and either options and answer or correct and wrong. "
            "A target has context and continuation, and a text has text.",
            FILES,
        ),
    ],
    "kind": Annotated[
        str | None,
        option(
            "--kind",
            "KIND",
            "What items are: question (default), completion or blank; target, for a context and "
            "its continuation; or text, for the perplexity of documents.",
            FILES,
        ),
    ],
    "split_options": Annotated[
        str | None,
        option(
            "--split-options",
            "TEXT",
            "What separates the options if they share one column, such as ';', or none.",
            FILES,
        ),
    ],
    "delimiter": Annotated[
        str | None,
        option(
            "--delimiter",
            "TEXT",
            "What joins a target to its context, such as '\\n'. With '', nothing is added.",
            FILES,
        ),
    ],
    "answers": Annotated[
        str | None,
        option(
            "--answers",
            "KIND",
            "How the right answer is given: letter, text, or its position from-0 or from-1.",
            FILES,
        ),
    ],
    "sheet": Annotated[
        str | None, option("--sheet", "NAME", "The sheet to read from a workbook.", FILES)
    ],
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
    "loader": Annotated[
        str | None,
        option(
            "--loader",
            "FILE.py:FUNCTION",
            "Load each MODEL, such as a .pt file, with your own function(path, device). It returns "
            "the model and its tokenizer, or with --tokenizer the model alone.",
            MODEL,
        ),
    ],
    "autocast": Annotated[
        str | None,
        option(
            "--autocast", "DTYPE", "With --loader, run under bfloat16 or float16 autocast.", MODEL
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
        option(
            "--tokenize",
            "HOW",
            "Tokenise a prompt and its option together (joint) or apart (separate).",
            MODEL,
        ),
    ],
    "chat": Annotated[bool, option("--chat", None, "Send each prompt as a chat message.", MODEL)],
    "system": Annotated[
        str | None, option("--system", "TEXT", "A system message for --chat.", MODEL)
    ],
    "bos": Annotated[
        bool | None,
        option(
            "--bos/--no-bos",
            None,
            "Start each prompt with the start token, or never. Default: as the model needs.",
            MODEL,
        ),
    ],
    "bos_token_id": Annotated[
        int | None,
        option("--bos-token-id", "N", "Start each prompt with this token, as training did.", MODEL),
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
    "time": Annotated[
        float | None,
        option(
            "--time",
            "SECONDS",
            "Score as large a random sample as fits in this time. Later models get the first "
            "one's items.",
            BUDGET,
        ),
    ],
    "against": Annotated[
        str | None,
        option(
            "--against",
            "RUN",
            "Ask exactly what this stored run asked, and compare with it. It needs no data files.",
            BUDGET,
        ),
    ],
    "stop_early": Annotated[
        bool,
        option(
            "--stop-early",
            None,
            "With --against, stop once a difference is significant, or --check fails. To stop on a "
            "pass too, give --margin.",
            BUDGET,
        ),
    ],
    "check": Annotated[bool, option("--check", None, CHECK_HELP, BUDGET)],
    "margin": Annotated[float | None, option("--margin", "POINTS", MARGIN_HELP, BUDGET)],
    "max_bits": Annotated[float | None, option("--max-bits", "PERCENT", MAX_BITS_HELP, BUDGET)],
    "max_kl": Annotated[float | None, option("--max-kl", "NATS", MAX_KL_HELP, BUDGET)],
    "cache": NoCache,
}

PublishedBenchmarks = Annotated[
    list[str] | None,
    option(
        "-b --benchmark",
        "NAME",
        "A benchmark; repeatable. Default: csqa, copa, obqa, piqa and siqa.",
        WHAT,
    ),
]
Out = Annotated[
    Path | None, option("--out", "DIR", "The run's folder. Default: a new one under runs/.", OUTPUT)
]
Labels = Annotated[
    list[str] | None,
    option("--label", "NAME", "The model's name in results; once per model.", OUTPUT),
]
Json = Annotated[bool, option("--json", None, "Print JSON.", OUTPUT)]
