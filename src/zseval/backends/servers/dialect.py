"""What each kind of server must be asked, behind one interface."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ClassVar, NamedTuple

from zseval.backends.servers.connection import Connection
from zseval.errors import ZsevalError
from zseval.models.tokenizers.adapters import TokenizerAdapter
from zseval.types import Record, TokenRequest, Tokens

_REQUESTS_PER_JOB = 16
# How many of the likeliest tokens to ask for at each place. More than one, so that a tie shows.
LIKELIEST_TOKENS = 4


class TokenScore(NamedTuple):
    token: int
    logprob: float
    is_top: bool


def greedy_token(likeliest: Mapping[int, float]) -> int | None:
    """The token that `argmax` would pick, from a server's list of tokens and log-probabilities.

    Of tokens that tie, that is the lowest id. None means that the list cannot tell.
    """
    if not likeliest:
        return None
    highest = max(likeliest.values())
    tied = [token for token, logprob in likeliest.items() if logprob == highest]
    may_tie_with_unlisted_tokens = len(tied) == len(likeliest) and len(tied) >= LIKELIEST_TOKENS
    if may_tie_with_unlisted_tokens and min(tied) > 0:
        return None
    return min(tied)


class Metadata(NamedTuple):
    """What a server says of a model. It says the same after a restart on the same files."""

    root: str | None  # the path or Hub id from which it loaded the base model
    adapters: list[str]  # the same, for each adapter that it applies
    context_size: int | None
    details: Record  # whatever else tells one set of weights from another
    hidden_size: int | None = None


class BadReplyError(ZsevalError):
    def __init__(self, fault: str) -> None:
        super().__init__(
            f"The server {fault}, so its scores cannot be trusted. "
            "Use llama-server, vLLM or SGLang."
        )


class ServerChangedError(ZsevalError):
    def __init__(self, change: str) -> None:
        super().__init__(
            f"The server changed during the run: {change}. The scores since its last check were "
            "dropped. Start it with the model that you mean, and run the same command again."
        )


@contextmanager
def reading_replies() -> Iterator[None]:
    """Turn the errors of reading a reply, such as a missing key, into a BadReplyError."""
    try:
        yield
    except ZsevalError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise BadReplyError(
            f"gave a reply of another shape ({type(error).__name__}: {error})"
        ) from None


class Dialect:
    """How to ask one kind of server about one of its models."""

    name: ClassVar[str]
    detokenize_key: ClassVar[str]  # where the reply to /detokenize holds its text
    # The context must also hold the last scored token, and the one that is generated.
    spare_tokens: ClassVar[int] = 2
    max_calls_in_flight = 8
    max_tokens_in_flight: int | None = None

    def __init__(self, connection: Connection, card: Record, tokenizer: TokenizerAdapter) -> None:
        """`card` is the model's entry in /v1/models."""
        self.ask = connection.ask
        self.tokenizer = tokenizer
        self.model: str = card["id"]
        self.is_adapter = bool(card.get("parent"))
        self.metadata = self.read_metadata()

    def read_cards(self) -> dict[str, Record]:
        """The entries of /v1/models by their names. Our model must still be among them."""
        cards = {card["id"]: card for card in self.ask("/v1/models")["data"]}
        if self.model not in cards:
            raise ServerChangedError(f"it no longer has {self.model}")
        return cards

    def read_metadata(self) -> Metadata:
        """Ask the server what it holds now."""
        cards = self.read_cards()
        card = cards[self.model]
        if not card.get("parent"):
            details = {"meta": card.get("meta")}
            return Metadata(card.get("root"), [], card.get("max_model_len"), details)
        # An adapter's card gives no length limit: it has that of its parent.
        parent = cards.get(card["parent"], {})
        adapter = card.get("root") or self.model
        return Metadata(parent.get("root"), [adapter], parent.get("max_model_len"), {})

    def jobs(self, sorted_requests: Sequence[TokenRequest]) -> Iterator[slice]:
        """Cut the requests into ranges, each to be scored by one call of `score`."""
        for start in range(0, len(sorted_requests), _REQUESTS_PER_JOB):
            yield slice(start, start + _REQUESTS_PER_JOB)

    def room_taken(self, job: Sequence[TokenRequest]) -> int:
        """How many of `max_tokens_in_flight` a job takes: here, all of its prompts at once."""
        return sum(len(request.tokens) for request in job)

    def score(
        self, requests: Sequence[TokenRequest], fresh: bool = False
    ) -> list[list[TokenScore]]:
        """Score each token of each continuation. `fresh` asks for no help from a prefix cache."""
        raise NotImplementedError

    def generate(self, context: Tokens) -> TokenScore:
        """The most likely next token."""
        raise NotImplementedError

    def decode(self, tokens: Sequence[int]) -> str:
        reply = self.ask("/detokenize", {"model": self.model, "tokens": tokens})
        text: str = reply[self.detokenize_key]
        return text
