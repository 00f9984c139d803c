"""The back end that scores through a server. The model's own files give only the tokenizer."""

import json
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from pathlib import Path

from zseval.backends.servers.checks import (
    MID_RUN_TOLERANCE,
    are_same_weights,
    check_against_generation,
    check_vocabulary,
    checked_scores,
    probe_scores,
    understood,
    weights_name,
)
from zseval.backends.servers.connection import Connection
from zseval.backends.servers.dialect import Dialect, TokenScore
from zseval.backends.servers.llama import LlamaServer
from zseval.backends.servers.sglang import Sglang
from zseval.backends.servers.vllm import Vllm
from zseval.errors import InputError, ZsevalError
from zseval.models.architectures import is_encoder_decoder
from zseval.models.info import ModelInfo, ServerInfo
from zseval.models.source import ModelSource
from zseval.scoring.backend import Work
from zseval.settings import ModelSettings
from zseval.types import Record, Score, TokenRequest

log = logging.getLogger(__name__)

# By the owner that /v1/models names. Any other is tried as vLLM, whose interface is OpenAI's.
DIALECTS: dict[str, type[Dialect]] = {"llamacpp": LlamaServer, "vllm": Vllm, "sglang": Sglang}
SERVED = "as served"


def _card(cards: Sequence[Record], name: str) -> Record:
    matching = [card for card in cards if card["id"] == name] or cards
    if len(matching) != 1:
        served = ", ".join(card["id"] for card in cards) or "no model"
        raise InputError(
            f"The server has {served}. Give one of its names as MODEL, or serve only one."
        )
    return matching[0]


class ServedSource(ModelSource):
    """A model whose weights are those that a server holds. It connects and checks at once."""

    def __init__(self, name: str, settings: ModelSettings) -> None:
        self.connection = Connection(str(settings.server))
        super().__init__(name, settings)
        if is_encoder_decoder(self.config):
            raise InputError("A server can score only a causal model. Drop --server.")
        tokenizer = self.load_tokenizer()
        log.info("Checking the server at %s", self.connection.address)
        with understood():
            card = _card(self.connection.ask("/v1/models")["data"], name)
            self.dialect = DIALECTS.get(card.get("owned_by", ""), Vllm)(
                self.connection, card, tokenizer
            )
        check_vocabulary(self.dialect)
        self.probe = probe_scores(self.dialect)
        check_against_generation(self.dialect)
        facts = [self.dialect.name, self.dialect.model, self.dialect.facts]
        self._weights = weights_name(json.dumps(facts, sort_keys=True), self.probe)

    @property
    def weights(self) -> str:
        return self._weights

    def dtype_on(self, device: str) -> str:
        return SERVED

    def info(self, device: str = "server") -> ModelInfo:
        dialect = self.dialect
        return ModelInfo(
            id=self.name,
            family=self.config.model_type,
            parameters=None,
            dtype=SERVED,
            device=device,
            tokenizer=self.tokenizer_name,
            length_limit=dialect.context_size and dialect.context_size - dialect.spare_tokens,
            revision=self.base.commit,
            weights=self.weights,
            setup_sha256=self.setup_hash(),
            server=ServerInfo(
                address=self.connection.address,
                kind=dialect.name,
                model=Path(dialect.model).name
                if Path(dialect.model).is_absolute()
                else dialect.model,
            ),
            cache_key={"weights": self.weights},
        )


class ServerBackend:
    def __init__(self, source: ServedSource) -> None:
        self.info = source.info()
        self.work = Work()
        self._source = source
        self._interruptions = source.connection.interruptions

    def _check_is_the_same_server(self) -> None:
        source = self._source
        if (count := source.connection.interruptions) != self._interruptions:
            self._interruptions = count
            if not are_same_weights(source.probe, probe_scores(source.dialect), MID_RUN_TOLERANCE):
                raise ZsevalError("The server came back with other weights. Run the command again.")

    def score(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        dialect = self._source.dialect
        order = sorted(range(len(requests)), key=requests.__getitem__)  # for its prefix cache
        ordered = [requests[index] for index in order]
        jobs = dialect.jobs(ordered)
        running: dict[Future[list[list[TokenScore]]], slice] = {}
        pool = ThreadPoolExecutor(dialect.in_flight)
        try:
            while True:
                for job in islice(jobs, dialect.in_flight - len(running)):
                    running[pool.submit(checked_scores, dialect, ordered[job])] = job
                if not running:
                    return
                done = wait(running, return_when=FIRST_COMPLETED).done
                # Those that succeeded are kept before another's failure is raised.
                for future in sorted(done, key=lambda own: own.exception() is not None):
                    scored, indices = future.result(), order[running.pop(future)]
                    self._check_is_the_same_server()
                    self.work.paths[dialect.name] += len(scored)
                    yield [
                        Score(
                            index, sum(t.logprob for t in own), len(own), all(t.is_top for t in own)
                        )
                        for index, own in zip(indices, scored, strict=True)
                    ]
        finally:
            pool.shutdown(wait=False)

    def close(self) -> None:
        self._source.connection.stopped.set()
