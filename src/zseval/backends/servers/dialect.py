"""What each kind of server must be asked, behind one interface."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from zseval.backends.servers.connection import Connection
from zseval.errors import ZsevalError
from zseval.types import Record, TokenRequest, Tokens


class TokenScore(NamedTuple):
    token: int
    logprob: float
    is_top: bool


class BadReplyError(ZsevalError):
    def __init__(self, fault: str) -> None:
        super().__init__(
            f"The server {fault}, so its scores cannot be trusted. "
            "Use llama-server, vLLM or SGLang."
        )


class Dialect:
    name: ClassVar[str]
    text_key: ClassVar[str]  # of the reply to /detokenize
    spare_tokens: ClassVar[int] = 2  # of its limit: for the last target, and the one generated
    in_flight = 8

    def __init__(self, connection: Connection, card: Record, tokenizer: Any) -> None:
        """`card` is the model's entry in /v1/models."""
        self.ask = connection.ask
        self.tokenizer = tokenizer
        self.model: str = card["id"]
        self.context_size: int | None = card.get("max_model_len")
        # What the server says of the model, and says again after a restart.
        self.facts = {key: card[key] for key in ("root", "meta") if card.get(key)}

    def jobs(self, ordered: Sequence[TokenRequest]) -> Iterator[slice]:
        """Ranges of the sorted requests, each to be scored by one call of `score`."""
        return (slice(at, at + 16) for at in range(0, len(ordered), 16))

    def score(
        self, requests: Sequence[TokenRequest], fresh: bool = False
    ) -> list[list[TokenScore]]:
        """Each continuation's tokens. `fresh` asks for no help from a prefix cache."""
        raise NotImplementedError

    def generate(self, context: Tokens) -> TokenScore:
        """The most likely next token."""
        raise NotImplementedError

    def decode(self, tokens: Sequence[int]) -> str:
        text: str = self.ask("/detokenize", {"model": self.model, "tokens": tokens})[self.text_key]
        return text
