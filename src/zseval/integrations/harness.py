"""zseval's engine as a model for lm-evaluation-harness."""

import logging
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from lm_eval.api.registry import register_model
from lm_eval.models.huggingface import HFLM

from zseval.backends.local.runner import Runner
from zseval.errors import InputError
from zseval.models.files.location import without_hub_kernels
from zseval.models.live import borrowed, modes_restored
from zseval.patches import replaced
from zseval.scoring.backend import until_checks_pass
from zseval.scoring.progress import progress_bar
from zseval.types import Score, TokenRequest

log = logging.getLogger(__name__)

MODEL_NAME = "zseval"


@register_model(MODEL_NAME)
class ZsevalLM(HFLM):  # type: ignore[misc]
    """lm-eval's `hf` model, with log-likelihoods from the prefix tree.

    It takes HFLM's arguments and `batch_tokens`. Tokenisation, generation and rolling likelihood
    stay lm-eval's own.
    """

    def __init__(
        self, pretrained: Any, batch_tokens: int | None = None, **hflm_arguments: Any
    ) -> None:
        self._batch_tokens = batch_tokens
        with ExitStack() as self._while_starting:
            if not isinstance(pretrained, str):
                self._while_starting.enter_context(modes_restored(pretrained))
                self._forbid_tying(pretrained)
            super().__init__(pretrained, **hflm_arguments)
        if self.softmax_dtype not in (None, torch.float32):
            raise InputError("zseval takes the softmax in float32. Drop softmax_dtype.")

    def _create_model(self, *args: Any, **kwargs: Any) -> None:
        with without_hub_kernels():
            super()._create_model(*args, **kwargs)
        self._forbid_tying(self.model)

    def _forbid_tying(self, model: Any) -> None:
        """HFLM calls tie_weights() on a loaded model, which destroys Flan-T5's head."""
        self._while_starting.enter_context(replaced(model, "tie_weights", lambda: None))

    def _encode_pair(self, context: str, continuation: str) -> tuple[list[int], list[int]]:
        context_ids, continuation_ids = super()._encode_pair(context, continuation)
        if not continuation_ids:  # one token spans the join, and lm-eval would score nothing
            continuation_ids = self.tok_encode(continuation, add_special_tokens=False)
        return context_ids, continuation_ids

    def _fitted(self, context: list[int], continuation: list[int]) -> TokenRequest:
        """Cut the context from the left to fit the model, as lm-eval does."""
        if not 0 < len(continuation) <= self.max_length:
            raise InputError(
                f"A continuation needs 1 to {self.max_length} tokens, not {len(continuation)}."
            )
        room = self.max_length
        if self.backend == "causal":
            room -= len(continuation) - 1  # its last token is only predicted, and is no input
        return TokenRequest(tuple(context[-room:]), tuple(continuation))

    def _loglikelihood_tokens(
        self, requests: list[Any], disable_tqdm: bool = False, override_bs: int | None = None
    ) -> list[tuple[float, bool]]:
        """Score lm-eval's requests. Each holds its two texts, its context and its continuation."""
        # Rolling windows come without their text, and share no prefixes.
        if all(texts is None for texts, _, _ in requests):
            return super()._loglikelihood_tokens(requests, disable_tqdm, override_bs)  # type: ignore[no-any-return]
        fitted = []
        cut = 0
        for _, context, continuation in requests:
            fitted.append(self._fitted(context, continuation))
            if len(fitted[-1].context) < len(context):
                cut += 1
        if cut:
            message = "%d requests were over %d tokens and lost their start."
            log.warning(message, cut, self.max_length)
        answers = self._answers(list(dict.fromkeys(fitted)), quiet=disable_tqdm or self.rank != 0)
        for (texts, _, _), request in zip(requests, fitted, strict=True):
            self.cache_hook.add_partial("loglikelihood", texts, answers[request])
        return [answers[request] for request in fitted]

    def _answers(
        self, requests: list[TokenRequest], quiet: bool
    ) -> dict[TokenRequest, tuple[float, bool]]:
        """Give each request's log-probability, and whether it is the greedy continuation."""
        with borrowed(self.model, self.mixed_precision_dtype) as model:
            runner = Runner(model, self._batch_tokens)
            scores = until_checks_pass(lambda: _all_scores(runner, requests, quiet))
        return {requests[score.index]: (score.logprob, score.greedy) for score in scores}


def _all_scores(runner: Runner, requests: list[TokenRequest], quiet: bool) -> list[Score]:
    scores = []
    with progress_bar("Scoring", len(requests), is_shown=not quiet) as bar:
        for batch in runner.score(requests):
            scores += batch
            bar.update(len(batch))
    return scores


def run_command_line(arguments: Sequence[str]) -> None:
    """Run lm-eval's own command, with this model unless the arguments name another."""
    from lm_eval.__main__ import cli_evaluate

    flags = {argument.partition("=")[0] for argument in arguments}
    evaluates = bool(arguments) and arguments[0] not in ("ls", "validate", "-h", "--help")
    model = ["--model", MODEL_NAME] if evaluates and not flags & {"--model", "-M"} else []
    with replaced(sys, "argv", ["lm-eval", *arguments, *model]):
        cli_evaluate()
