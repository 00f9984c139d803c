"""Put a stored model on a device, whole."""

import logging
from collections.abc import Collection
from typing import Any

import torch

from zseval.errors import InputError
from zseval.models.adapters import with_adapter
from zseval.models.architectures import dtype_of
from zseval.models.failures import explained
from zseval.models.files.location import Location, without_hub_kernels
from zseval.models.files.weight_files import check_savings_agree, is_irrelevant
from zseval.models.source import ModelSource
from zseval.names import counted

log = logging.getLogger(__name__)

_MOST_NAMES_SHOWN = 5


def _count_of(tensor_names: Collection[str]) -> str:
    return counted(len(tensor_names), "tensor")


def _first_few(tensor_names: Collection[str]) -> str:
    shown = ", ".join(sorted(tensor_names)[:_MOST_NAMES_SHOWN])
    return f"{shown}, ..." if len(tensor_names) > _MOST_NAMES_SHOWN else shown


def _zero_biases(location: Location, tensor_names: Collection[str]) -> set[str]:
    """Those of the tensors that are biases of zeros. GPTQ saves one for each layer without any."""
    biases = {name for name in tensor_names if name.endswith(".bias")}
    savings = location.saved_weights() if biases else []
    if not savings:
        return set()
    return {name for name, tensor in savings[0].tensors() if name in biases and not tensor.any()}


def _check_unused(location: Location, unused: Collection[str]) -> None:
    """Refuse tensors that found no place in the model, unless they cannot move a score."""
    if any("_orig_mod." in name for name in unused):
        raise InputError(
            f"{location.name} was saved from a compiled model, so its tensors' names hold "
            "`_orig_mod.`. Save `model._orig_mod` instead, or take that part out of the names."
        )
    relevant = {name for name in unused if not is_irrelevant(name)}
    relevant -= _zero_biases(location, relevant)
    if relevant:
        raise InputError(
            f"{location.name} has {_count_of(relevant)} that its config does not use, so another "
            f"model would be scored: {_first_few(relevant)}. Check its config.json."
        )
    if unused:
        log.info(
            "Not using %s that cannot affect text, such as %s.", _count_of(unused), min(unused)
        )


def _lost_its_own_head(source: ModelSource, model: Any) -> bool:
    """Whether transformers tied a T5's absent head to its embeddings, against the saved config."""
    if source.config.model_type != "t5":
        return False
    should_have_a_head = source.base.saved_config().get("tie_word_embeddings") is False
    return should_have_a_head and model.lm_head.weight is model.shared.weight


def _check_missing(source: ModelSource, model: Any, reported: Collection[str]) -> None:
    missing = set(reported)
    if _lost_its_own_head(source, model):
        missing.add("lm_head.weight")
    if missing:
        raise InputError(
            f"{source.base.name} lacks {len(missing)} of its tensors, and made-up values would be "
            f"scored: {_first_few(missing)}. Save or download the checkpoint again."
        )


def _check_dtype(source: ModelSource, model: Any) -> None:
    """Refuse a --dtype that a quantisation method has overruled, as AWQ does on a GPU."""
    requested = source.settings.dtype
    loaded = dtype_of(model)
    if source.is_quantised and requested not in (None, loaded):
        raise InputError(
            f"{source.name} is quantised in a way that runs in {loaded} on this machine, "
            f"not in {requested}. Drop --dtype."
        )


def load_model(source: ModelSource, device: str, dtype: str) -> Any:
    """Load the model with any adapter, and refuse it unless it is exactly what was saved."""
    log.info("Loading %s on %s in %s", source.name, device, dtype)
    base = source.base
    with explained(f"load {source.name}"), without_hub_kernels():
        if base.is_local_folder and len(base.saved_weights()) > 1:
            optional_prefix = f"{source.empty_model().base_model_prefix}."
            check_savings_agree(base.name, base.saved_weights(), optional_prefix)
        model, report = source.auto_class.from_pretrained(
            **base.arguments,
            dtype=getattr(torch, dtype),
            device_map=None if device == "cpu" else device,
            trust_remote_code=source.settings.trust_remote_code,
            output_loading_info=True,
            use_kernels=False,  # they would move scores, and are in no record of the run
            # Its search for an adapter ignores local_files_only, and would wait on the Hub.
            adapter_kwargs={"local_files_only": base.offline},
        )
        _check_unused(base, report["unexpected_keys"])
        _check_missing(source, model, report["missing_keys"])
        _check_dtype(source, model)
        if source.adapter:
            model = with_adapter(model, source.adapter)
    return model.eval()
