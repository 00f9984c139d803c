"""Find what a model's name stands for, and check it, without loading the weights."""

import copy
import difflib
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
    RevisionNotFoundError,
)
from transformers.models.auto import modeling_auto

from zseval.core import InputError, Record, ZsevalError, first_line, import_extra
from zseval.engine.architectures import is_encoder_decoder
from zseval.options import DTYPES, ModelOptions

ADAPTER_CONFIG = "adapter_config.json"
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.json", "spiece.model")
_HASHED_FILES = ("*.safetensors", "pytorch_model*.bin", "adapter_*", "*.index.json", "*.py")
_WELL_KNOWN = (
    *(f"openai-community/gpt2{size}" for size in ("", "-medium", "-large", "-xl")),
    *(f"google-t5/t5-{size}" for size in ("small", "base", "large")),
    *(f"google/flan-t5-{size}" for size in ("small", "base", "large", "xl")),
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
)


@dataclass(frozen=True)
class Location:
    """A local folder or GGUF file, or a Hub repository pinned to one commit."""

    name: str
    folder: Path  # for a Hub repository, its snapshot
    commit: str | None = None
    gguf_file: str | None = None

    @property
    def arguments(self) -> Record:
        """What `from_pretrained` needs to read from here."""
        if self.commit:
            return {"pretrained_model_name_or_path": self.name, "revision": self.commit}
        gguf = {"gguf_file": self.gguf_file} if self.gguf_file else {}
        return {"pretrained_model_name_or_path": str(self.folder), **gguf}

    def has_tokenizer(self) -> bool:
        if self.commit:
            return any(_hub_file(self.name, name, self.commit) for name in _TOKENIZER_FILES)
        return bool(self.gguf_file) or any((self.folder / n).exists() for n in _TOKENIZER_FILES)

    @cached_property
    def fingerprint(self) -> str:
        if self.commit:
            return self.commit
        if self.gguf_file:
            paths = {self.folder / self.gguf_file}
        else:
            paths = {path for pattern in _HASHED_FILES for path in self.folder.glob(pattern)}
        digest = hashlib.sha256()
        for path in sorted(filter(Path.is_file, paths)):
            with path.open("rb") as file:
                digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
        return f"sha256:{digest.hexdigest()}"


def _hub_file(name: str, filename: str, revision: str | None) -> Path | None:
    try:
        return Path(huggingface_hub.hf_hub_download(name, filename, revision=revision))
    except (RemoteEntryNotFoundError, LocalEntryNotFoundError):
        return None


def locate(name: str, revision: str | None, markers: tuple[str, ...]) -> Location:
    """Find a folder or repository that holds one of the `markers` files."""
    path = Path(name).expanduser()
    if path.exists():
        if revision is not None:
            raise InputError(f"--revision is for Hub models, and {name} is on disk. Drop it.")
        if path.suffix == ".gguf" and path.is_file():
            import_extra("gguf", "gguf")
            return Location(name, path.absolute().parent, gguf_file=path.name)
        if any((path / marker).is_file() for marker in markers):
            return Location(name, path.absolute())
        raise InputError(f"{name} holds no {markers[0]}. Give a folder that save_pretrained wrote.")
    try:
        if found := next(filter(None, (_hub_file(name, m, revision) for m in markers)), None):
            return Location(name, found.parent, commit=found.parent.name)
    except GatedRepoError as error:
        raise InputError(f"{name} is gated. Accept its terms, then run `hf auth login`.") from error
    except RevisionNotFoundError as error:
        raise InputError(f"{name} has no revision {revision!r}. Check --revision.") from error
    except (HfHubHTTPError, HFValidationError):
        pass
    nearest = difflib.get_close_matches(name, _WELL_KNOWN, n=1, cutoff=0.3)
    hint = f" Did you mean {nearest[0]!r}?" if nearest and nearest[0] != name else ""
    at = f" at revision {revision!r}" if revision else ""
    raise InputError(
        f"Unknown model {name!r}{at}: it is not on disk, and the Hub did not give it.{hint} "
        "Check the name and the network; a private model needs `hf auth login`."
    )


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn the many errors of loading other people's files into one of ours."""
    try:
        yield
    except ZsevalError:
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            fix = "It runs code of its own. If you trust that code, add --trust-remote-code"
        else:
            fix = f"{first_line(error)}. Check that its files are whole"
        raise InputError(f"Cannot {doing}. {fix}.") from error


def locate_tokenizer(name: str) -> Location:
    """Given no files, transformers would build an empty tokenizer without a word."""
    return locate(name, None, _TOKENIZER_FILES)


def load_tokenizer(location: Location, trust_remote_code: bool) -> Any:
    with explained(f"load the tokenizer of {location.name}"):
        return transformers.AutoTokenizer.from_pretrained(
            **location.arguments, trust_remote_code=trust_remote_code
        )


class ModelSource:
    """A stored model: its base weights, perhaps an adapter, its config and its tokenizer."""

    def __init__(self, name: str, options: ModelOptions, tokenizer: Any = None) -> None:
        self.name = name
        self._given_tokenizer = tokenizer
        self.options = options
        self.base = locate(name, options.revision, ("config.json", ADAPTER_CONFIG))
        self.adapter: Location | None = None
        with explained(f"read the config of {name}"):
            # transformers prefers an adapter to a config beside it, and so must the record.
            if self._holds_adapter(self.base):
                import_extra("peft", "peft")
                self.adapter = self.base
                settings = json.loads((self.adapter.folder / ADAPTER_CONFIG).read_bytes())
                base = settings["base_model_name_or_path"]
                self.base = locate(base, settings.get("revision"), ("config.json",))
            self.config = transformers.AutoConfig.from_pretrained(
                **self.base.arguments, trust_remote_code=options.trust_remote_code
            )
        self.auto_class = self._auto_class()

    @staticmethod
    def _holds_adapter(location: Location) -> bool:
        if location.commit:
            return _hub_file(location.name, ADAPTER_CONFIG, location.commit) is not None
        return not location.gguf_file and (location.folder / ADAPTER_CONFIG).exists()

    def _auto_class(self) -> Any:
        config, kind = self.config, self.config.model_type
        if is_encoder_decoder(config):
            auto_class = "AutoModelForSeq2SeqLM"
            known = kind in modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
        else:
            auto_class = "AutoModelForCausalLM"
            # BERT and its kin load as causal models too, but then read the answer.
            is_masked = kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
            reads_ahead = is_masked and not getattr(config, "is_decoder", False)
            known = kind in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not reads_ahead
        saved_as = (config.architectures or [kind])[0]
        other_task = saved_as.endswith(("Classification", "QuestionAnswering", "EncoderModel"))
        if other_task or not (known or auto_class in getattr(config, "auto_map", {})):
            raise InputError(
                f"{self.name} is a {saved_as}, not a causal or encoder-decoder language model. "
                f"Use one such as {_WELL_KNOWN[0]}."
            )
        return getattr(transformers, auto_class)

    def dtype_on(self, device: str) -> str:
        own = str(self.config.dtype).removeprefix("torch.")
        return self.options.dtype or (own if device != "cpu" and own in DTYPES else "float32")

    def find_tokenizer(self) -> Location:
        if self.options.tokenizer:
            return locate_tokenizer(self.options.tokenizer)
        own = self.adapter or self.base
        candidates = [own]
        if own.folder.name.startswith("checkpoint-"):
            candidates.append(Location(str(own.folder.parent), own.folder.parent))
        for location in (*candidates, self.base):
            if location.has_tokenizer():
                return location
        raise InputError(f"{self.name} has no tokenizer files. Name a tokenizer with --tokenizer.")

    def load_tokenizer(self) -> Any:
        if self._given_tokenizer is not None:
            return self._given_tokenizer
        return load_tokenizer(self.find_tokenizer(), self.options.trust_remote_code)

    @property
    def weights(self) -> str:
        """The Hub revision or a hash of the files, of the base and of any adapter."""
        return "+".join(part.fingerprint for part in (self.base, self.adapter) if part)

    def describe(self) -> Record:
        own = self.adapter or self.base
        return {
            "id": self.name,
            "revision": own.commit,
            "weights": self.weights,
            "base": self.base.name if self.adapter else None,
            "dequantised": own.gguf_file is not None,
            "family": self.config.model_type,
            "parameters": self._parameter_count(),
        }

    def _parameter_count(self) -> int:
        """From the config alone, so that a fully cached run records the same count."""
        with torch.device("meta"):
            shell = self.auto_class.from_config(
                copy.deepcopy(self.config), trust_remote_code=self.options.trust_remote_code
            )
        count = int(shell.num_parameters())
        if getattr(self.config, "scale_decoder_outputs", True) is False:
            count += shell.lm_head.weight.numel()  # such a T5 has its own head once it is loaded
        return count
