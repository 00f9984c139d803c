"""How to load and prompt a model, checked without importing torch."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from zseval.core import TOKENISATIONS, InputError, check_name

DTYPES = ("float32", "bfloat16", "float16")
DEVICES = ("cpu", "cuda", "cuda:0", "mps", "auto")


def home() -> Path:
    """The folder that holds downloaded data and the cache."""
    return Path(os.environ.get("ZSEVAL_HOME") or platformdirs.user_cache_dir("zseval")).expanduser()


def check_positive(flag: str, value: int | None) -> None:
    if value is not None and value < 1:
        raise InputError(f"{flag} must be 1 or more, not {value}.")


@dataclass(frozen=True)
class ModelOptions:
    device: str | None = None
    dtype: str | None = None
    revision: str | None = None
    tokenizer: str | None = None
    trust_remote_code: bool = False
    tokenize: str | None = None
    chat: bool = False
    system: str | None = None
    batch_tokens: int | None = None
    workers: int | None = None
    cache: bool = True

    def __post_init__(self) -> None:
        if self.device is not None and not re.fullmatch(r"cuda:\d+", self.device):
            check_name("device", self.device, DEVICES)
        if self.dtype is not None:
            check_name("dtype", self.dtype, DTYPES)
        if self.tokenize is not None:
            check_name("tokenisation", self.tokenize, TOKENISATIONS)
        if self.system is not None and not self.chat:
            raise InputError("--system is a message in a chat. Add --chat.")
        check_positive("--batch-tokens", self.batch_tokens)
        check_positive("--workers", self.workers)
        if self.workers and self.device not in (None, "cpu", "cuda"):
            raise InputError(
                f"Each worker takes one GPU or some cores, so --device {self.device} does not go "
                "with --workers. Use cpu or cuda."
            )
