"""Read and check a stored model's config and tokenizer, without loading its weights."""

import copy
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from zseval.errors import InputError, ZsevalError, first_line, import_extra
from zseval.files import sha256
from zseval.models.architectures import (
    is_encoder_decoder,
    is_out_of_memory,
    position_limit,
    setting,
    uses_tf32,
)
from zseval.models.info import ModelInfo
from zseval.models.location import ADAPTER_CONFIG, WELL_KNOWN, Location, locate, locate_tokenizer
from zseval.models.targets import step_of
from zseval.settings import DTYPES, ModelSettings


def _cause_and_fix(error: Exception) -> str:
    if "trust_remote_code" in str(error):
        return "It runs code of its own. If you trust that code, add --trust-remote-code"
    if is_out_of_memory(error):
        return "There is not enough memory. Use --dtype bfloat16, --device auto or a larger device"
    if isinstance(error, ImportError):
        return f"It needs another package: {first_line(error)}. Install that, and run again"
    for cause in (error, error.__cause__):
        if getattr(getattr(cause, "response", None), "status_code", None) in (401, 403):
            return "It is gated or private. Accept its terms on the Hub, then run `hf auth login`"
    return f"{first_line(error)}. Check that its files are whole"


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn the many errors of loading other people's files into one of ours."""
    try:
        yield
    except ZsevalError:
        raise
    except Exception as error:
        raise InputError(f"Cannot {doing}. {_cause_and_fix(error)}.") from error


_last_tokenizer: dict[tuple[str, ...], Any] = {}


def load_tokenizer(location: Location, trust_remote_code: bool) -> Any:
    """Checkpoints, and calls from a training loop, ask for the same files again and again."""
    with explained(f"load the tokenizer of {location.name}"):
        # The config can choose the tokenizer's class.
        config = json.dumps(location.saved_config())
        key = (location.tokenizer_fingerprint, config, str(trust_remote_code))
        if key not in _last_tokenizer:
            _last_tokenizer.clear()
            # Mistral's own tokenizer class, used where it is installed, has no chat template.
            _last_tokenizer[key] = transformers.AutoTokenizer.from_pretrained(
                **location.arguments,
                trust_remote_code=trust_remote_code,
                mistral_format=False,
            )
            # Mistral's models always get a start token, and tekken.json does not say so.
            if location.holds("tekken.json") and not _last_tokenizer[key].encode(""):
                _last_tokenizer[key].bos_token = "<s>"
                _last_tokenizer[key].add_bos_token = True
        return _last_tokenizer[key]


def _base_of(adapter: Location) -> Location:
    settings = json.loads((adapter.folder / ADAPTER_CONFIG).read_bytes())
    name = settings.get("base_model_name_or_path")
    fault = "names no base model"
    if name:
        try:
            base = locate(name, settings.get("revision"), ("config.json",))
            # A run records this name, and the user did not type that path.
            return replace(base, name=Path(name).name) if Path(name).is_absolute() else base
        except InputError as error:
            fault = f"needs the base model {name} ({first_line(error)})"
    raise InputError(
        f"The adapter {adapter.name} {fault}.\nSet base_model_name_or_path in its {ADAPTER_CONFIG}."
    )


class ModelSource:
    """A stored model: its base weights, perhaps an adapter, its config and its tokenizer."""

    def __init__(self, name: str, settings: ModelSettings) -> None:
        self.name = name
        self.settings = settings
        self.base = locate(name, settings.revision, ("config.json", ADAPTER_CONFIG))
        self.adapter: Location | None = None
        with explained(f"read the config of {name}"):
            # transformers prefers an adapter to a config beside it, and so must the record.
            if self.base.holds(ADAPTER_CONFIG):
                import_extra("peft", "peft")
                self.adapter = self.base
                self.base = _base_of(self.adapter)
            self.config = transformers.AutoConfig.from_pretrained(
                **self.base.arguments, trust_remote_code=settings.trust_remote_code
            )
            self.auto_class = self._auto_class()
            for part in filter(None, () if settings.server else (self.base, self.adapter)):
                part.check_weights_are_whole()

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
            # One that also takes images is loaded whole, as it was saved, and given text alone.
            if kind in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES and hasattr(
                config, "text_config"
            ):
                auto_class, known = "AutoModelForImageTextToText", True
        saved_as = (config.architectures or [kind])[0]
        other_task = saved_as.endswith(("Classification", "QuestionAnswering", "EncoderModel"))
        if other_task or not (known or auto_class in getattr(config, "auto_map", {})):
            raise InputError(
                f"{self.name} is a {saved_as}, not a causal or encoder-decoder language model. "
                f"Use one such as {WELL_KNOWN[0]}."
            )
        return getattr(transformers, auto_class)

    def dtype_on(self, device: str) -> str:
        own = str(self.config.dtype or setting(self.config, "dtype")).removeprefix("torch.")
        return self.settings.dtype or (own if device != "cpu" and own in DTYPES else "float32")

    @cached_property
    def _tokenizer_location(self) -> Location:
        if name := self.settings.tokenizer_name:
            return locate_tokenizer(name)
        own = self.adapter or self.base
        candidates = [own]
        if step_of(own.folder) is not None:
            candidates.append(Location(os.path.normpath(Path(own.name, "..")), own.folder.parent))
        for location in (*candidates, self.base):
            if location.has_tokenizer():
                return location
        raise InputError(f"{self.name} has no tokenizer files. Name a tokenizer with --tokenizer.")

    @property
    def tokenizer_name(self) -> str | None:
        given = self.settings.loaded_tokenizer
        return self._tokenizer_location.name if given is None else given.name_or_path or None

    def load_tokenizer(self) -> Any:
        if self.settings.loaded_tokenizer is not None:
            return self.settings.loaded_tokenizer
        return load_tokenizer(self._tokenizer_location, self.settings.trust_remote_code)

    @property
    def weights(self) -> str:
        """The Hub revision or a hash of the files, of the base and of any adapter."""
        return "+".join(part.fingerprint for part in (self.base, self.adapter) if part)

    def setup_hash(self) -> str | None:
        """From the files alone, so that it holds when a library is upgraded."""
        if self.settings.loaded_tokenizer is not None:
            return None
        tokenizer = self._tokenizer_location.tokenizer_fingerprint
        setup = [self.weights, self.base.saved_config(), tokenizer]
        return sha256(json.dumps(setup, sort_keys=True).encode())

    def cache_key(self, device: str) -> dict[str, str]:
        config = self.config.to_dict()
        config.pop("_name_or_path", None)
        kind = "cuda" if device == "auto" else torch.device(device).type
        return {
            "weights": self.weights,
            "config": json.dumps(config, sort_keys=True, default=str),
            "dtype": self.dtype_on(device),
            "device": f"{kind} with TF32" if kind == "cuda" and uses_tf32() else kind,
            "transformers": transformers.__version__,
        }

    def info(self, device: str) -> ModelInfo:
        own = self.adapter or self.base
        return ModelInfo(
            id=self.name,
            family=self.config.model_type,
            parameters=self._parameter_count(),
            dtype=self.dtype_on(device),
            device=device,
            tokenizer=self.tokenizer_name,
            is_encoder_decoder=is_encoder_decoder(self.config),
            length_limit=position_limit(self.config, self._virtual_tokens()),
            revision=own.commit,
            weights=self.base.fingerprint,
            base=self.base.name if self.adapter else None,
            adapter_weights=self.adapter.fingerprint if self.adapter else None,
            setup_sha256=self.setup_hash(),
            dequantised=own.gguf_file is not None or self._is_dequantised_on(device),
            cache_key=self.cache_key(device),
        )

    def _virtual_tokens(self) -> int:
        saved = (
            json.loads((self.adapter.folder / ADAPTER_CONFIG).read_bytes()) if self.adapter else {}
        )
        return saved.get("num_virtual_tokens") or 0

    def _is_dequantised_on(self, device: str) -> bool:
        """transformers has kernels for these only on a GPU."""
        method = (getattr(self.config, "quantization_config", None) or {}).get("quant_method")
        return method in ("fp8", "mxfp4") and device in ("cpu", "mps")

    def _parameter_count(self) -> int:
        """From the config alone, so that a fully cached run records the same count."""
        with torch.device("meta"):
            shell = self.auto_class.from_config(
                copy.deepcopy(self.config), trust_remote_code=self.settings.trust_remote_code
            )
        count = int(shell.num_parameters())
        if getattr(self.config, "scale_decoder_outputs", True) is False:
            count += shell.lm_head.weight.numel()  # such a T5 has its own head once it is loaded
        return count
