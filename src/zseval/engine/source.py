"""Read and check a stored model's config and tokenizer, without loading its weights."""

import copy
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from zseval.core import InputError, Record, ZsevalError, first_line, import_extra
from zseval.engine.architectures import is_encoder_decoder
from zseval.engine.cache import SCORING_VERSION
from zseval.engine.location import ADAPTER_CONFIG, WELL_KNOWN, Location, locate, locate_tokenizer
from zseval.options import DTYPES, ModelOptions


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


def load_tokenizer(location: Location, trust_remote_code: bool) -> Any:
    with explained(f"load the tokenizer of {location.name}"):
        return transformers.AutoTokenizer.from_pretrained(
            **location.arguments, trust_remote_code=trust_remote_code
        )


def _base_of(adapter: Location) -> Location:
    settings = json.loads((adapter.folder / ADAPTER_CONFIG).read_bytes())
    name = settings.get("base_model_name_or_path")
    fault = "names no base model"
    if name:
        try:
            return locate(name, settings.get("revision"), ("config.json",))
        except InputError as error:
            fault = f"needs the base model {name} ({first_line(error)})"
    raise InputError(
        f"The adapter {adapter.name} {fault}.\nSet base_model_name_or_path in its {ADAPTER_CONFIG}."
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
            if self.base.holds(ADAPTER_CONFIG):
                import_extra("peft", "peft")
                self.adapter = self.base
                self.base = _base_of(self.adapter)
            self.config = transformers.AutoConfig.from_pretrained(
                **self.base.arguments, trust_remote_code=options.trust_remote_code
            )
        self.auto_class = self._auto_class()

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
                f"Use one such as {WELL_KNOWN[0]}."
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

    def config_json(self) -> str:
        config = self.config.to_dict()
        config.pop("_name_or_path", None)
        return json.dumps(config, sort_keys=True, default=str)

    def setup_hash(self) -> str:
        """Changes with the weights, the config, the tokenizer or our scoring."""
        tokenizer = self.load_tokenizer()
        tokenising = [tokenizer.get_vocab(), tokenizer.chat_template, tokenizer.encode("A b\n1")]
        setup = [SCORING_VERSION, self.weights, self.config_json(), *tokenising]
        return hashlib.sha256(json.dumps(setup, sort_keys=True).encode()).hexdigest()

    def describe(self) -> Record:
        own = self.adapter or self.base
        return {
            "id": self.name,
            "revision": own.commit,
            "weights": self.base.fingerprint,
            "adapter_weights": self.adapter and self.adapter.fingerprint,
            "setup_sha256": self.setup_hash(),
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
