"""A model whose weights a server holds. Its files give only the config and the tokenizer."""

import logging
from pathlib import Path

from zseval.backends.servers.checks import check_against_generation, check_vocabulary, probe_scores
from zseval.backends.servers.connection import Connection
from zseval.backends.servers.dialect import Dialect, reading_replies
from zseval.backends.servers.identity import check_holds_named_model, choose_card, weights_name
from zseval.backends.servers.llama import LlamaServer
from zseval.backends.servers.sglang import Sglang
from zseval.backends.servers.vllm import Vllm
from zseval.errors import InputError
from zseval.models.info import ModelInfo, ServerInfo
from zseval.models.opening import open_files
from zseval.models.stored import StoredModel
from zseval.models.tokenizers.adapters import adapted
from zseval.settings import ModelSettings

log = logging.getLogger(__name__)

# By the owner that /v1/models names. Any other is tried as vLLM, whose interface is OpenAI's.
DIALECTS: dict[str, type[Dialect]] = {"llamacpp": LlamaServer, "vllm": Vllm, "sglang": Sglang}
SERVED_DTYPE = "as served"


class ServedSource(StoredModel):
    """Making one connects to the server and checks it."""

    def __init__(self, name: str, settings: ModelSettings) -> None:
        if settings.revision:
            raise InputError(
                "--revision cannot change the weights that a server holds. Give the revision to "
                "the server, and drop it here."
            )
        self.connection = Connection(str(settings.server))
        self._files = open_files(name, settings)
        super().__init__(name, settings, self._files.base, self._files.adapter)
        self.family = self._files.family
        self.hidden_size = self._files.hidden_size
        self.is_encoder_decoder = self._files.is_encoder_decoder
        if self.is_encoder_decoder:
            raise InputError("A server can score only a causal model. Drop --server.")
        tokenizer = self.load_tokenizer()
        adapter = adapted(tokenizer)
        if not adapter.ordinary_tokens():
            raise InputError(
                "A server's tokens are checked against a tokenizer of transformers. Give "
                "--tokenizer a Hub id or a folder."
            )
        self.use_tokenizer(tokenizer)  # Scoring needs it next.

        log.info("Checking the server at %s", self.connection.address)
        with reading_replies():
            card = choose_card(self.connection.ask("/v1/models")["data"], self)
            dialect_class = DIALECTS.get(card.get("owned_by", ""), Vllm)
            self.dialect = dialect_class(self.connection, card, adapter)
            check_holds_named_model(self.dialect, self)
        check_vocabulary(self.dialect)
        self.probe = probe_scores(self.dialect)
        check_against_generation(self.dialect)
        self._weights = weights_name(self.dialect, self.probe)
        log.info("The scores come from its model %s", self.dialect.model)

    @property
    def weights(self) -> str:
        return self._weights

    @property
    def _runs_its_own_code(self) -> bool:
        return self._files._runs_its_own_code

    def weights_bytes(self) -> None:
        """The files here need not be those that are served."""

    def dtype_on(self, device: str) -> str:
        return SERVED_DTYPE

    def info(self, device: str = "server") -> ModelInfo:
        dialect = self.dialect
        context_size = dialect.metadata.context_size
        served_name = dialect.model
        if Path(served_name).is_absolute():  # a run is shared, and the server's folders are private
            served_name = Path(served_name).name
        return ModelInfo(
            id=self.name,
            family=self.family,
            parameters=None,
            dtype=SERVED_DTYPE,
            device=device,
            tokenizer=self.tokenizer_name,
            length_limit=context_size - dialect.spare_tokens if context_size else None,
            revision=None,  # no server says which one it loaded
            weights=self.weights,
            base=self.base.name if self.adapter else None,
            setup_sha256=self.setup_hash(),
            server=ServerInfo(
                address=self.connection.address, kind=dialect.name, model=served_name
            ),
            cache_key={"weights": self.weights},
        )
