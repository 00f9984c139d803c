"""Read and check a stored model's config and tokenizer, without loading its weights."""

import copy
import json
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto
from transformers.quantizers import AutoHfQuantizer

from zseval.errors import InputError
from zseval.extras import import_extra
from zseval.models.adapters import adapter_config, locate_base
from zseval.models.architectures import (
    dtype_of,
    is_encoder_decoder,
    lm_evals_limit,
    position_limit,
    quantisation_name,
    quantisation_section,
    setting,
    uses_tf32,
)
from zseval.models.failures import explained
from zseval.models.files.location import (
    ADAPTER_CONFIG,
    MODEL_MARKERS,
    WELL_KNOWN,
    locate,
)
from zseval.models.files.weight_files import check_files_are_whole
from zseval.models.info import DEQUANTISED, ModelInfo
from zseval.models.stored import StoredModel
from zseval.settings import DTYPES, ModelSettings


def _auto_class_for(name: str, config: Any) -> Any:
    """The class of transformers that loads this model, if it is a language model."""
    model_type = config.model_type
    takes_images = model_type in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    if is_encoder_decoder(config):
        class_name = "AutoModelForSeq2SeqLM"
        is_supported = model_type in modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
    elif takes_images and hasattr(config, "text_config"):
        # It is loaded whole, as it was saved, and given text alone.
        class_name = "AutoModelForImageTextToText"
        is_supported = True
    else:
        class_name = "AutoModelForCausalLM"
        # BERT and its kin load as causal models too, but then read the answer.
        is_masked = model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        reads_ahead = is_masked and not getattr(config, "is_decoder", False)
        is_causal = model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        is_supported = is_causal and not reads_ahead
    brings_its_code = class_name in getattr(config, "auto_map", {})
    saved_as = config.architectures[0] if config.architectures else model_type
    has_another_task = saved_as.endswith(("Classification", "QuestionAnswering", "EncoderModel"))
    if has_another_task or not (is_supported or brings_its_code):
        raise InputError(
            f"{name} is a {saved_as}, not a causal or encoder-decoder language model. "
            f"Use one such as {WELL_KNOWN[0]}."
        )
    return getattr(transformers, class_name)


class ModelSource(StoredModel):
    """A model that transformers loads: its base weights, perhaps an adapter, and its config."""

    def __init__(self, name: str, settings: ModelSettings) -> None:
        super().__init__(name, settings, locate(name, settings.revision, MODEL_MARKERS))
        with explained(f"read the config of {name}"):
            # transformers prefers an adapter to a config beside it, and so must the record.
            if self.base.holds(ADAPTER_CONFIG):
                import_extra("peft", "peft")
                self.adapter = self.base
                self.base = locate_base(self.adapter)
            self.config = self._read_config()
            if not settings.server:
                self._check_can_be_loaded()
        self.family = self.config.model_type
        self.hidden_size = setting(self.config, "hidden_size")
        self.is_encoder_decoder = is_encoder_decoder(self.config)

    def _read_config(self) -> Any:
        config = transformers.AutoConfig.from_pretrained(
            **self.base.arguments, trust_remote_code=self.settings.trust_remote_code
        )
        _auto_class_for(self.name, config)  # This refuses what is no language model.
        return config

    def _check_can_be_loaded(self) -> None:
        for location in self._locations:
            if location.is_local_folder:
                check_files_are_whole(location.name, location.folder)
        # transformers would read the packed numbers as if they were plain weights.
        if self._quantisation and not AutoHfQuantizer.supports_quant_method(self._quantisation):
            raise InputError(
                f"{self.name} is quantised with {self._quantisation['quant_method']}, which "
                "transformers cannot load. Serve it, and score it with --server."
            )

    @property
    def auto_class(self) -> Any:
        return _auto_class_for(self.name, self.config)

    @property
    def _runs_its_own_code(self) -> bool:
        """Without trust, transformers uses its class for the model's type, where it has one."""
        return self.settings.trust_remote_code and hasattr(self.config, "auto_map")

    def empty_model(self) -> Any:
        """The base model with no values in its weights, which takes no memory."""
        with torch.device("meta"):
            return self.auto_class.from_config(
                copy.deepcopy(self.config), trust_remote_code=self.settings.trust_remote_code
            )

    # Precision

    @property
    def _quantisation(self) -> dict[str, Any] | None:
        return quantisation_section(self.config)

    @property
    def is_quantised(self) -> bool:
        """Whether the weights are quantised, so that only the loaded model tells how it runs.

        By the machine and its packages, transformers may unpack them or change the dtype.
        """
        return bool(self._quantisation)

    def dtype_on(self, device: str) -> str:
        """The dtype to ask for: --dtype, or else float32 on a CPU and the saved one elsewhere."""
        if self.settings.dtype:
            return self.settings.dtype
        saved = str(self.config.dtype or setting(self.config, "dtype")).removeprefix("torch.")
        return saved if device != "cpu" and saved in DTYPES else "float32"

    @property
    def picks_its_dtype(self) -> bool:
        """Whether the quantisation method may overrule `dtype_on`, as no --dtype was given."""
        return self.is_quantised and not self.settings.dtype and not self.settings.server

    # What a run records, and what its scores are cached under

    def cache_key(self, device: str, loaded_model: Any = None) -> dict[str, str]:
        """All that moves a score besides the token ids. A quantised source needs `loaded_model`."""
        config = self.config.to_dict()
        config.pop("_name_or_path", None)
        device_type = "cuda" if device == "auto" else torch.device(device).type
        if device_type == "cuda" and uses_tf32():
            device_type = "cuda with TF32"
        key = {
            "weights": self.weights,
            "config": json.dumps(config, sort_keys=True, default=str),
            "dtype": self.dtype_on(device),
            "device": device_type,
            "transformers": transformers.__version__,
        }
        if self._runs_its_own_code:
            key["code"] = "its own"
        if loaded_model is not None and self.is_quantised:
            key["dtype"] = dtype_of(loaded_model)
            key["quantisation"] = _quantisation_of(loaded_model)
        return key

    def info(self, device: str) -> ModelInfo:
        """What a run records. If `is_quantised`, complete it with the loaded model's cache key."""
        described = ModelInfo(
            id=self.name,
            family=self.family,
            parameters=self._parameter_count(),
            dtype=self.dtype_on(device),
            device=device,
            tokenizer=self.tokenizer_name,
            is_encoder_decoder=self.is_encoder_decoder,
            length_limit=position_limit(self.config, self._virtual_tokens()),
            lm_evals_limit=lm_evals_limit(self.config),
            revision=self._named_location.commit,
            weights=self.base.fingerprint,
            base=self.base.name if self.adapter else None,
            adapter_weights=self.adapter.fingerprint if self.adapter else None,
            setup_sha256=self.setup_hash(),
            quantisation=quantisation_name(self.config),
        )
        return described.with_cache_key(self.cache_key(device))

    def _virtual_tokens(self) -> int:
        if not self.adapter:
            return 0
        return adapter_config(self.adapter).get("num_virtual_tokens") or 0

    def _parameter_count(self) -> int:
        """Count from the config alone, so that a fully cached run records the same number."""
        model = self.empty_model()
        count = int(model.num_parameters())
        if getattr(self.config, "scale_decoder_outputs", True) is False:
            count += model.lm_head.weight.numel()  # Such a T5 gets its own head when it is loaded.
        return count


def _quantisation_of(model: Any) -> str:
    """How a loaded model holds its quantised weights. Each kernel has its own class of layer."""
    if not getattr(model, "is_quantized", False):
        return DEQUANTISED
    layer_classes = {type(module).__name__ for module in model.modules()}
    return " ".join(sorted(layer_classes))
