"""Every option, declared once and checked without importing torch.

A field here is a keyword of `evaluate` and, through cli/flags.py, a flag of the commands.
"""

import inspect
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, TypeVar

from zseval.errors import InputError, check_name
from zseval.types import ITEM_KINDS, TOKENISATIONS, PathLike

SPLITS = ("dev", "test", "harness")
# A file gives its options and says which is right in one of these two ways.
LISTED_ROLES = ("options", "answer")
RIGHT_AND_WRONG_ROLES = ("correct", "wrong")
ROLES = ("question", *LISTED_ROLES, "context", "id", *RIGHT_AND_WRONG_ROLES, "continuation", "text")
ROLES_OF_SEVERAL_COLUMNS = ("options", "wrong")
ANSWER_KINDS = ("letter", "text", "from-0", "from-1")
DTYPES = ("float32", "bfloat16", "float16")
DEVICES = ("cpu", "cuda", "cuda:0", "mps", "auto")


Settings = TypeVar("Settings")


def gather(settings_class: type[Settings], values: Mapping[str, Any]) -> Settings:
    """Make settings from those of `values`, such as a function's arguments, that are its fields."""
    names = inspect.signature(settings_class).parameters
    return settings_class(**{name: values[name] for name in names if name in values})


def listed(what: str, given: PathLike | Iterable[PathLike] | None) -> list[str]:
    """Return no value, one value or several as a list."""
    if given is None:
        return []
    if isinstance(given, str | os.PathLike):
        return [os.fspath(given)]
    values = [os.fspath(value) for value in given]
    if not values:
        raise InputError(f"The list of {what} is empty. Name one, or leave the argument out.")
    return values


def check_at_least(least: int, flag: str, value: Any) -> None:
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{flag} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise InputError(f"{flag} must be {least} or more, not {value}.")


def _is_finite_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def check_margin(margin: float | None) -> None:
    if margin is not None and not (_is_finite_number(margin) and margin > 0):
        raise InputError(f"--margin must be a number of points over 0, not {margin!r}.")


def check_max_bits(max_bits: float | None) -> None:
    if max_bits is not None and not (_is_finite_number(max_bits) and max_bits >= 0):
        raise InputError(f"--max-bits must be a percentage of 0 or more, not {max_bits!r}.")


def check_max_kl(max_kl: float | None) -> None:
    if max_kl is not None and not (_is_finite_number(max_kl) and max_kl > 0):
        raise InputError(f"--max-kl must be a number of nats over 0, not {max_kl!r}.")


def _check_not_empty(flag: str, value: object) -> None:
    """Refuse "", which is what a shell makes of a variable that is not set."""
    if isinstance(value, str) and not value:
        raise InputError(f"{flag} is empty. Give it a value, or leave it out.")


def _check_columns(columns: Mapping[str, str | Sequence[str]]) -> None:
    for role, names in columns.items():
        check_name("column role", role, ROLES)
        count = len(listed(f"{role} columns", names))
        if count > 1 and role not in ROLES_OF_SEVERAL_COLUMNS:
            raise InputError(f"The role {role} takes one column, not {count}. Name one.")
    is_listed = any(role in columns for role in LISTED_ROLES)
    if is_listed and any(role in columns for role in RIGHT_AND_WRONG_ROLES):
        raise InputError("Give the roles correct and wrong, or options and answer, not both.")


@dataclass(frozen=True, kw_only=True)
class FileSettings:
    """How to read a user's question file."""

    columns: Mapping[str, str | Sequence[str]] | None = None
    answers: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    group_by: str | None = None
    kind: str | None = None
    split_options: str | None = None
    delimiter: str | None = None  # it may be empty

    def __post_init__(self) -> None:
        _check_columns(self.columns or {})
        _check_not_empty("--sheet", self.sheet)
        _check_not_empty("--encoding", self.encoding)
        _check_not_empty("--group-by", self.group_by)
        _check_not_empty("--split-options", self.split_options)
        if self.answers is not None:
            check_name("kind of answer", self.answers, ANSWER_KINDS)
        if self.kind is not None:
            check_name("kind of item", self.kind, ITEM_KINDS)


@dataclass(frozen=True)
class TaskSettings(FileSettings):
    """What to ask. None leaves a choice to the suite, and then to the default."""

    benchmarks: Any = None  # a name, a path or records; a list of those; or a dict of them by name
    formats: PathLike | Iterable[PathLike] | None = None
    rules: str | Iterable[str] | None = None
    split: str | None = None
    limit: int | None = None
    sample: int | None = None
    seed: int | None = None
    data_dir: PathLike | None = None
    suite: PathLike | None = None
    shots: int | None = None
    examples: PathLike | None = None
    variants: int | None = None
    skip: str | Iterable[str] | None = None
    kl: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split is not None:
            check_name("split", self.split, SPLITS)
        _check_not_empty("--examples", self.examples)
        check_at_least(0, "--shots", self.shots)
        check_at_least(0, "--variants", self.variants)
        check_at_least(1, "--limit", self.limit)
        check_at_least(1, "--sample", self.sample)
        if self.limit and self.sample:
            raise InputError("--limit takes the first items and --sample random ones. Give one.")


@dataclass(frozen=True)
class BudgetSettings:
    """How long to score, and which stored run to compare with."""

    time: float | None = None  # in seconds, for each model
    against: Any = None  # a run's folder, a log of lm-eval's, or a Run
    stop_early: bool = False
    check: bool = False
    margin: float | None = None
    max_bits: float | None = None
    max_kl: float | None = None

    def __post_init__(self) -> None:
        if self.time is not None:
            if not (_is_finite_number(self.time) and self.time > 0):
                raise InputError(f"--time must be a number of seconds over 0, not {self.time!r}.")
            object.__setattr__(self, "time", float(self.time))  # NumPy's cannot be stored as JSON
        _check_not_empty("--against", self.against)
        check_margin(self.margin)
        check_max_bits(self.max_bits)
        check_max_kl(self.max_kl)
        if self.stop_early and self.against is None:
            raise InputError("--stop-early needs a run to compare with. Add --against RUN.")
        for flag, limit in (("--max-bits", self.max_bits), ("--max-kl", self.max_kl)):
            if limit is not None and not self.check:
                raise InputError(f"{flag} is a limit for --check. Add --check, or drop it.")

    @property
    def needs_a_base(self) -> bool:
        return self.check or self.margin is not None

    @property
    def has_rounds(self) -> bool:
        """Whether ever larger samples are scored, so that scoring can end before the last item."""
        return self.time is not None or self.stop_early


@dataclass(frozen=True)
class ModelSettings:
    """How to load and prompt a model."""

    device: str | None = None
    dtype: str | None = None
    autocast: str | None = None
    loader: Any = None  # FILE.py:FUNCTION, or the function itself
    revision: str | None = None
    tokenizer: Any = None  # a name, a path, or a loaded tokenizer
    trust_remote_code: bool = False
    tokenize: str | None = None
    chat: bool = False
    system: str | None = None
    bos: bool | None = None
    bos_token_id: int | None = None
    max_length: int | None = None
    batch_tokens: int | None = None
    workers: int | None = None
    server: str | None = field(default=None, repr=False)  # its address may hold a password
    cache: bool = True

    def __post_init__(self) -> None:
        for name in ("device", "dtype", "autocast"):  # Python users may pass torch's own objects
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, str(value).removeprefix("torch."))
        if self.device is not None and not re.fullmatch(r"cuda:\d+", self.device):
            check_name("device", self.device, DEVICES)
        if self.dtype is not None:
            check_name("dtype", self.dtype, DTYPES)
        if self.autocast is not None:
            check_name("dtype for autocast", self.autocast, ("bfloat16", "float16"))
        if self.tokenize is not None:
            check_name("tokenisation", self.tokenize, TOKENISATIONS)
        if self.loaded_tokenizer is not None and not hasattr(self.tokenizer, "encode"):
            raise InputError(
                "tokenizer= takes a name, a path, or an object whose encode(text) gives token "
                f"ids, not a {type(self.tokenizer).__name__}."
            )
        if self.system is not None and not self.chat:
            raise InputError("--system is a message in a chat. Add --chat.")
        if self.tokenize == "separate" and self.chat:
            raise InputError("A chat template decides how the text is joined. Drop --tokenize.")
        if self.bos is not None and self.chat:
            raise InputError("A chat template writes its own start token. Drop --bos and --no-bos.")
        if self.bos_token_id is not None and self.chat:
            raise InputError("A chat template writes its own start token. Drop --bos-token-id.")
        if self.bos_token_id is not None and self.bos is False:
            raise InputError("--bos-token-id adds a start token, and --no-bos adds none. Drop one.")
        check_at_least(0, "--bos-token-id", self.bos_token_id)
        check_at_least(2, "--max-length", self.max_length)
        for name in ("bos_token_id", "max_length"):  # NumPy's integers cannot be stored as JSON
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, int(value))
        if self.loader is not None and (self.server or self.workers or self.revision):
            raise InputError(
                "--loader loads the model here. Drop --server, --workers and --revision."
            )
        if self.server and (self.device or self.dtype or self.workers or self.batch_tokens):
            raise InputError(
                "A server decides --device, --dtype, --workers and --batch-tokens. Drop them."
            )
        check_at_least(1, "--batch-tokens", self.batch_tokens)
        check_at_least(1, "--workers", self.workers)
        if self.workers and self.device not in (None, "cpu", "cuda"):
            raise InputError(
                f"Each worker takes one GPU or some cores, so --device {self.device} does not go "
                "with --workers. Use cpu or cuda."
            )

    @property
    def tokenizer_name(self) -> str | None:
        """The tokenizer's Hub id or path, if it was given as one."""
        if isinstance(self.tokenizer, str | os.PathLike):
            return os.fspath(self.tokenizer)
        return None

    @property
    def loaded_tokenizer(self) -> Any:
        """The tokenizer, if it was given as an object."""
        return None if self.tokenizer_name is not None else self.tokenizer
