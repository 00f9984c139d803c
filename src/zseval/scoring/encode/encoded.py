"""Token requests, with what happened to their texts on the way."""

from dataclasses import dataclass, field

from zseval.errors import InputError
from zseval.scoring.encode.lm_eval_tokens import UnlikeLmEval
from zseval.scoring.encode.windows import Window
from zseval.types import RequestGroup, TokenRequest


@dataclass(slots=True)
class Encoded:
    requests: list[TokenRequest] = field(default_factory=list)
    truncated: int = 0
    truncated_in: list[str] = field(default_factory=list)  # the benchmarks of those requests
    split_at_join: int = 0  # requests whose parts were encoded apart, as a token spans the join
    rebuilt_ids: int = 0  # requests to which the tokenizer that transformers builds gives other ids
    unlike_lm_eval: UnlikeLmEval | None = None  # among the requests of lm-eval's tasks
    # Each text's windows, under the position in `requests` of the first of them.
    windows_at: dict[int, list[Window]] = field(default_factory=dict)
    # For each text request. Only under CORE's tokenisations does its text not tell.
    scored_bytes: list[int | None] = field(default_factory=list)


def cannot_encode(group: RequestGroup, message: str) -> InputError:
    """Make an error that names the group's benchmark, which a suite's user could not guess."""
    return InputError(f"{group.benchmark}: {message}" if group.benchmark else message)
