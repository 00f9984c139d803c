"""What the layers above know of a model, wherever it runs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypedDict

from typing_extensions import Self

DEQUANTISED = "dequantised"  # a cache key's "quantisation", where the weights were unpacked


class ServerInfo(TypedDict):
    address: str
    kind: str
    model: str


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    id: str  # as the user typed it
    family: str
    parameters: int | None
    dtype: str
    device: str
    tokenizer: str | None
    is_encoder_decoder: bool = False
    length_limit: int | None = None  # in tokens
    lm_evals_limit: int | None = None  # the one that lm-eval would read from the config
    revision: str | None = None
    weights: str | None = None  # the Hub commit, or a hash of the files
    base: str | None = None  # the model under an adapter
    adapter_weights: str | None = None
    setup_sha256: str | None = None  # of the weights, the config and the tokenizer
    weights_bytes: int | None = None  # as they are stored
    quantisation: str | None = None  # such as "Q4_K_M" or "awq, 4 bits"
    dequantised: bool = False
    server: ServerInfo | None = None
    # All that moves a score besides the token ids. Without it, nothing is cached.
    cache_key: Mapping[str, str] | None = None

    def with_cache_key(self, key: Mapping[str, str]) -> Self:
        """A copy with this key, and with the precision that it states, so that the two agree."""
        dequantised = key.get("quantisation") == DEQUANTISED
        return replace(self, cache_key=key, dtype=key["dtype"], dequantised=dequantised)
