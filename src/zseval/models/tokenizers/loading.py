"""Load a tokenizer from its files, and tell whether two would be the same without loading them."""

import json
from typing import Any

import tokenizers

from zseval.files import sha256
from zseval.models.failures import explained
from zseval.models.files.location import Location
from zseval.models.gguf.tokenizer import GgufTokenizer
from zseval.models.tokenizers.trained_ids import use_trained_ids


def tokenizer_hash(location: Location, trust_remote_code: bool) -> str:
    """A hash of all that `load_tokenizer` reads. The checkpoints of one training share it."""
    with explained(f"read the tokenizer of {location.name}"):
        # The model's config can choose the tokenizer's class.
        parts = [location.tokenizer_fingerprint, location.saved_config(), trust_remote_code]
    return sha256(json.dumps(parts, sort_keys=True).encode())


def load_tokenizer(location: Location, trust_remote_code: bool) -> Any:
    with explained(f"load the tokenizer of {location.name}"):
        if location.tokenizer_file:
            return tokenizers.Tokenizer.from_file(str(location.folder / location.tokenizer_file))
        if location.gguf_file:
            return GgufTokenizer(location)

        import transformers  # slow to import

        tokenizer = transformers.AutoTokenizer.from_pretrained(
            **location.arguments,
            trust_remote_code=trust_remote_code,
            # Mistral's own tokenizer class, used where it is installed, has no chat template.
            mistral_format=False,
        )
        # Mistral's models always get a start token, and tekken.json does not say so.
        if location.holds("tekken.json") and not tokenizer.encode(""):
            tokenizer.bos_token = "<s>"
            tokenizer.add_bos_token = True
        use_trained_ids(tokenizer, location)
        return tokenizer
