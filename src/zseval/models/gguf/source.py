"""A model in a GGUF file."""

from zseval.errors import InputError
from zseval.models.files.location import Location
from zseval.models.gguf.header import GgufHeader
from zseval.models.gguf.tokenizer import file_reader
from zseval.models.info import ModelInfo
from zseval.models.stored import StoredModel
from zseval.settings import ModelSettings

DTYPE = "as stored"  # the file decides it, tensor by tensor


class GgufSource(StoredModel):
    def __init__(self, location: Location, settings: ModelSettings) -> None:
        super().__init__(location.name, settings, location)
        if settings.dtype:
            raise InputError(
                f"{self.name} decides its own precision, so drop --dtype. To give it to a base "
                "alone, score the base first, and then this file with --against."
            )
        reader = file_reader(location, takes_any_architecture=settings.server is not None)
        self.header: GgufHeader = reader.call("header")
        reader.close()

        self.family = self.header.architecture
        self.hidden_size = self.header.hidden_size
        self.is_encoder_decoder = self.header.is_encoder_decoder
        if self.is_encoder_decoder or not self.header.is_causal:
            raise InputError(
                f"{self.name} holds a {self.family} model, and a GGUF file is scored only if its "
                "model is causal. Give the folder or the Hub id of a causal or encoder-decoder one."
            )

    def choose_device(self, requested: str | None) -> str:
        """The default is a GPU, where llama.cpp was built for one that this machine has."""
        if requested in (None, "auto"):
            return "gpu" if self.header.has_gpu else "cpu"
        if requested != "cpu" and not self.header.has_gpu:
            raise InputError(
                f"This build of llama.cpp finds no GPU for {self.name}. Use --device cpu, or build "
                "it for CUDA: CMAKE_ARGS=-DGGML_CUDA=on pip install --force-reinstall --no-deps "
                "--no-cache-dir llama-cpp-python"
            )
        return str(requested)

    def dtype_on(self, device: str) -> str:
        return DTYPE

    def cache_key(self, device: str) -> dict[str, str]:
        return {
            "weights": self.weights,
            "dtype": DTYPE,
            "device": "cpu" if device == "cpu" else "gpu",
            "llama-cpp-python": self.header.version,
        }

    def info(self, device: str) -> ModelInfo:
        return ModelInfo(
            id=self.name,
            family=self.family,
            parameters=self.header.parameters,
            dtype=DTYPE,
            device=device,
            tokenizer=self.tokenizer_name,
            length_limit=self.header.length_limit,
            lm_evals_limit=self.header.length_limit,
            weights=self.weights,
            setup_sha256=self.setup_hash(),
            quantisation=self.header.quantisation,
            cache_key=self.cache_key(device),
        )
