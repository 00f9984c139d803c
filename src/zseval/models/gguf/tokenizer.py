"""Build a GGUF file's tokenizer so that it gives llama.cpp's tokens, or refuse.

A GGUF file holds a vocabulary, but only names the rules that go with it. llama.cpp knows them by
that name. transformers applies some, and this module adds the rest.
"""

from typing import Any, NoReturn

import transformers
from tokenizers import normalizers, pre_tokenizers

from zseval.errors import InputError
from zseval.models.gguf.header import read_header
from zseval.models.location import Location

# The values of `tokenizer.ggml.pre` whose tokens the tests compare with llama.cpp's.
# These start every text with a start token, and never split a word that the vocabulary holds.
_LIKE_LLAMA_3 = (
    "llama-bpe",
    "llama3",
    "llama-v3",
    "falcon3",
    "falcon-h1",
    "pixtral",
    "midm-2.0",
    "lfm2",
    "tekken",
)
# These cut out each digit, and then split as GPT-2 does.
_LIKE_SMOLLM = ("smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b")
# These need only the split that transformers gives them.
_COMPLETE = (
    "gpt-2",
    "phi-2",
    "mpt",
    "olmo",
    "dbrx",
    "smaug-bpe",
    "qwen2",
    "deepseek-r1-qwen",
    "qwen35",
    "gpt-4o",
    "llama4",
    "minimax-m2",
)
KNOWN_SPLITS = (*_LIKE_LLAMA_3, *_LIKE_SMOLLM, *_COMPLETE)

_KEY_PREFIX = "tokenizer.ggml."
# Keys that are applied here or by transformers. Scoring adds no end token and no separator.
_KNOWN_KEYS = (
    *("model", "pre", "tokens", "scores", "merges", "token_type", "add_space_prefix"),
    *("add_bos_token", "add_eos_token", "add_sep_token"),
)
_SPACE_MARK = "▁"  # SentencePiece writes this for a space.


def _refuse(location: Location, fault: str) -> NoReturn:
    raise InputError(
        f"The tokenizer in {location.name} {fault}, so its tokens could differ from llama.cpp's. "
        "Name the original model's tokenizer with --tokenizer."
    )


def _check_is_known(location: Location, keys: dict[str, Any]) -> None:
    vocabulary_type = keys.get("model")
    split = keys.get("pre")
    if vocabulary_type not in ("gpt2", "llama"):
        _refuse(location, f"has {_KEY_PREFIX}model = {vocabulary_type}, which zseval cannot apply")
    if vocabulary_type == "gpt2" and split is None:
        _refuse(location, f"lacks {_KEY_PREFIX}pre, which says how to split a text")
    if vocabulary_type == "gpt2" and split not in KNOWN_SPLITS:
        _refuse(location, f"has {_KEY_PREFIX}pre = {split}, which zseval cannot apply")
    for key, value in keys.items():
        is_known = key in _KNOWN_KEYS or key.endswith("_token_id")
        if not is_known and value is not False:
            _refuse(location, f"has {_KEY_PREFIX}{key}, which zseval cannot apply")


def _complete_byte_pair_rules(backend: Any, split: str) -> None:
    if split in _LIKE_LLAMA_3:
        backend.model.ignore_merges = True
    if split in _LIKE_SMOLLM:
        backend.pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Digits(individual_digits=True),
                pre_tokenizers.ByteLevel(add_prefix_space=False),
            ]
        )


def _complete_sentencepiece_rules(backend: Any, adds_space: bool) -> None:
    """llama.cpp adds its space even to a text that starts with one, and after a special token."""
    steps: list[Any] = [normalizers.Replace(" ", _SPACE_MARK)]
    if adds_space:
        steps.insert(0, normalizers.Prepend(_SPACE_MARK))
    backend.normalizer = normalizers.Sequence(steps)
    backend.pre_tokenizer = None


def load_gguf_tokenizer(location: Location) -> Any:
    keys = {
        key.removeprefix(_KEY_PREFIX): value
        for key, value in read_header(location).keys.items()
        if key.startswith(_KEY_PREFIX)
    }
    _check_is_known(location, keys)
    # AutoTokenizer would need to know the architecture, and a server may know more of them.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(**location.arguments)
    if keys["model"] == "llama":
        _complete_sentencepiece_rules(
            tokenizer.backend_tokenizer, adds_space=keys.get("add_space_prefix", True)
        )
        starts_by_default = True
    else:
        _complete_byte_pair_rules(tokenizer.backend_tokenizer, keys["pre"])
        starts_by_default = keys["pre"] in _LIKE_LLAMA_3
    adds_start_token = keys.get("add_bos_token", starts_by_default)
    if adds_start_token and "bos_token_id" not in keys:
        _refuse(location, f"needs a start token and lacks {_KEY_PREFIX}bos_token_id")
    tokenizer.add_bos_token = adds_start_token
    return tokenizer
