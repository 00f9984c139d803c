"""Trust no server unchecked: its vocabulary, its log-probabilities, and which weights it holds."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from zseval.backends.servers.connection import RefusedError
from zseval.backends.servers.dialect import BadReplyError, Dialect, TokenScore
from zseval.errors import InputError, ZsevalError
from zseval.files import home, sha256, write_whole
from zseval.types import TokenRequest, Tokens

GENERATION_TOLERANCE = 0.3  # nats; half-precision kernels differ by about a tenth
SAME_WEIGHTS_TOLERANCE = 0.005  # nats, on each token of the probe
MID_RUN_TOLERANCE = 0.15  # the same, while other calls share its batches
_SENTENCES = (
    "The kettle began to whistle, so she",
    "Seven times eight is 56, and nine",
    "When the river froze, the ducks",
)
_VOCABULARY_SAMPLE = 300


@contextmanager
def understood() -> Iterator[None]:
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        if isinstance(error, ZsevalError):
            raise
        raise BadReplyError(
            f"gave a reply of another shape ({type(error).__name__}: {error})"
        ) from None


def checked_scores(
    dialect: Dialect, requests: Sequence[TokenRequest], fresh: bool = False
) -> list[list[TokenScore]]:
    with understood():
        scores = dialect.score(requests, fresh)
        if [tuple(own.token for own in tokens) for tokens in scores] != [
            tail for _, tail in requests
        ]:
            raise BadReplyError("scored other tokens than those sent")
        # A probability that it rounded to zero comes as a huge negative number.
        if not all(-1e4 < own.logprob <= 1e-4 for tokens in scores for own in tokens):
            raise BadReplyError("gave a token no usable log-probability")
    return scores


def check_vocabulary(dialect: Dialect) -> None:
    """It must spell a spread of our ordinary tokens as we do. Tokenizers differ on spaces."""
    tokenizer = dialect.tokenizer
    special = {*tokenizer.all_special_ids, *tokenizer.get_added_vocab().values()}
    spread = range(len(tokenizer) - 1, 0, -max(1, len(tokenizer) // _VOCABULARY_SAMPLE))
    texts = {token: tokenizer.decode([token]).strip() for token in spread if token not in special}
    words = {token: text for token, text in texts.items() if text.isascii() and text.isalnum()}
    try:
        with understood():
            theirs = dialect.decode(list(words))
    except RefusedError as error:
        if error.status == 404:
            probe_scores(dialect)  # a server that cannot score should be told that
            raise BadReplyError("has no /detokenize, by which to check its vocabulary") from None
        if error.status not in (400, 500):  # which it answers to an id that it lacks
            raise
        theirs = ""
    if "".join(theirs.split()) != "".join(words.values()):
        raise InputError(
            f"The server's {dialect.model} has another vocabulary than this tokenizer. Name the "
            "model that it serves, or its --tokenizer."
        )


def _texts(dialect: Dialect) -> list[Tokens]:
    return [tuple(dialect.tokenizer.encode(sentence)) for sentence in _SENTENCES]


def probe_scores(dialect: Dialect) -> list[float]:
    requests = [TokenRequest(tokens[:-4], tokens[-4:]) for tokens in _texts(dialect)]
    values = [own.logprob for tokens in checked_scores(dialect, requests, True) for own in tokens]
    if len(set(values)) == 1:
        raise BadReplyError("gives the same value for everything")
    return values


def check_against_generation(dialect: Dialect) -> None:
    """A server that is off by one gives a token its neighbour's value."""
    for context in _texts(dialect):
        with understood():
            token, generated, _ = dialect.generate(context)
        ((*_, scored),) = checked_scores(
            dialect, [TokenRequest(context[:-1], (context[-1], token))]
        )
        if abs(scored.logprob - generated) > GENERATION_TOLERANCE:
            raise BadReplyError(
                f"scores a token at {scored.logprob:.2f} and generates it "
                f"at {generated:.2f}, as if off by one"
            )


def are_same_weights(first: Sequence[float], second: Sequence[float], tolerance: float) -> bool:
    return len(first) == len(second) and bool(np.allclose(first, second, 0, tolerance))


def probes_folder() -> Path:
    return home() / "servers"


def weights_name(facts: str, probe: list[float]) -> str:
    """Other weights may stand behind the same name, so a stored probe must agree too."""
    folder = probes_folder() / sha256(facts.encode())[:32]
    for path in sorted(folder.glob("*.json")):
        with suppress(OSError, ValueError, TypeError):
            if are_same_weights(json.loads(path.read_bytes()), probe, SAME_WEIGHTS_TOLERANCE):
                return f"served:{path.stem}"
    name = sha256(f"{facts}{probe}".encode())[:32]
    with suppress(ZsevalError):  # a read-only home costs only the cache
        write_whole(folder / f"{name}.json", json.dumps(probe).encode())
    return f"served:{name}"
