"""Give a model the ids of its own tokenizer.json.

transformers takes only the vocabulary from that file. It builds the normaliser and the splitting
anew from the name of the tokenizer's class, and so may give ids that the model never saw.
"""

import copy
import json
from typing import Any

import tokenizers

from zseval.models.files.location import Location

_FILE = "tokenizer.json"
# Where one of these lies beside it, the model was trained with that, and the file is a conversion.
_SENTENCEPIECE_FILES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model")
# Settings that move no id in the library's own models.
_IRRELEVANT_KEYS = ("vocab", "merges", "trim_offsets", "dropout")


def use_trained_ids(tokenizer: Any, location: Location) -> None:
    """Make a tokenizer that transformers has loaded encode as its file does.

    If that changes it, the one that lm-eval would use is kept as its attribute `as_rebuilt`.
    """
    rebuilt = getattr(tokenizer, "_tokenizer", None)
    if not isinstance(rebuilt, tokenizers.Tokenizer) or not location.holds(_FILE):
        return
    saved = tokenizers.Tokenizer.from_file(str(location.folder / _FILE))
    if _steps_of(saved) == _steps_of(rebuilt):
        return
    if any(location.holds(file) for file in _SENTENCEPIECE_FILES):
        return

    # The special tokens still come from the tokenizer's configuration.
    saved.post_processor = rebuilt.post_processor
    saved.encode_special_tokens = rebuilt.encode_special_tokens
    added = rebuilt.get_added_tokens_decoder()
    saved.add_tokens([added[token] for token in sorted(added)])
    if getattr(saved.model, "dropout", None):  # it would cut each text at random
        saved.model.dropout = None

    tokenizer.as_rebuilt = copy.copy(tokenizer)
    tokenizer._tokenizer = saved


def _steps_of(tokenizer: tokenizers.Tokenizer) -> list[object]:
    """Describe all that turns a text into ids, but for the vocabulary."""
    steps: list[object] = []
    for step in (tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.model):
        settings = {} if step is None else json.loads(step.__getstate__())
        # An empty setting is written as "", null or false, depending on who saved the file.
        steps.append(
            {key: value for key, value in settings.items() if value and key not in _IRRELEVANT_KEYS}
        )
    return steps
