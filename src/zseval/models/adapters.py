"""Put a PEFT adapter on its base model, or refuse: a dropped adapter would score as the base."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from zseval.errors import InputError, first_line
from zseval.models.files.location import ADAPTER_CONFIG, MODEL_CONFIG, Location, locate
from zseval.models.files.weight_files import ADAPTER_ENTRIES, check_savings_agree, saved_weights
from zseval.types import Record


def adapter_config(adapter: Location) -> Record:
    config: Record = json.loads((adapter.folder / ADAPTER_CONFIG).read_bytes())
    return config


def locate_base(adapter: Location) -> Location:
    """Find the model that an adapter's config names."""
    if adapter.is_local_folder and adapter.holds(MODEL_CONFIG) and adapter.saved_weights():
        raise InputError(
            f"{adapter.name} holds both an adapter and a whole model, in "
            f"{adapter.saved_weights()[0].entry}, and either could be meant. "
            "Move the adapter_* files to a folder of their own."
        )
    config = adapter_config(adapter)
    name = config.get("base_model_name_or_path")
    fix = f"Set base_model_name_or_path in its {ADAPTER_CONFIG}."
    if not name:
        raise InputError(f"The adapter {adapter.name} names no base model.\n{fix}")
    try:
        base = locate(name, config.get("revision"), (MODEL_CONFIG,))
    except InputError as error:
        raise InputError(
            f"The adapter {adapter.name} needs the base model {name} ({first_line(error)}).\n{fix}"
        ) from error
    if base.holds(ADAPTER_CONFIG):  # transformers would add that adapter too, unrecorded.
        raise InputError(
            f"The adapter {adapter.name} names the base model {name}, which holds an adapter "
            f"itself. Save the base without one, or with it merged.\n{fix}"
        )
    if not Path(name).is_absolute():
        return base
    # A run records this name, and the user did not type that path.
    return replace(base, name=Path(name).name)


def acts_through_wrapper(model: Any) -> bool:
    """Whether the adapter works in the PEFT wrapper, as prompt tuning and activated LoRA do."""
    config = model.active_peft_config
    return bool(config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None))


def virtual_tokens(model: Any) -> int:
    """How many tokens prompt tuning puts before every input."""
    config = getattr(model, "active_peft_config", None)
    return getattr(config, "num_virtual_tokens", None) or 0


def _merges_exactly(model: Any) -> bool:
    """Whether adding the adapter into the model's weights keeps the scores."""
    # A small change to a quantised or half-precision weight would be rounded away.
    if getattr(model, "is_quantized", False) or model.dtype != torch.float32:
        return False
    # PEFT replaces the layers that it adapts. If the embeddings or the head are among them, the
    # two may share one weight, and merging into either would change both.
    has_plain_embeddings = isinstance(model.get_input_embeddings(), nn.Embedding)
    has_plain_head = isinstance(model.get_output_embeddings(), nn.Linear)
    return has_plain_embeddings and has_plain_head


def _is_tied(adapted: Any, tensor_name: str) -> bool:
    """Whether this is a tied head's trainable tokens, which are saved only with the embeddings."""
    layer_name, separator, _ = tensor_name.partition(".trainable_tokens_")
    if not separator:
        return False
    return bool(getattr(adapted.get_submodule(layer_name), "tied_adapter", None))


def _saved_vocabulary_size(model: Any, tensors: dict[str, Any]) -> int | None:
    """The size of the embeddings that an adapter carries, if it was trained with added tokens."""
    embeddings = model.get_input_embeddings()
    layer_name = next(name for name, module in model.named_modules() if module is embeddings)
    endings = (
        f"{layer_name}.weight",
        f"{layer_name}.base_layer.weight",
        f"{layer_name}.token_adapter.base_layer.weight",
    )
    for name, tensor in tensors.items():
        if name.endswith(endings):
            return len(tensor)
    return None


def _check_fits(adapter: Location, adapted: Any, report: Any) -> None:
    # PEFT saves a second copy of a fully trained module under this name, and never reads it.
    unused = [name for name in report.unexpected_keys if ".modules_to_save." not in name]
    for names, fault in ((report.missing_keys, "lacks the"), (unused, "has the unused")):
        if unmatched := [name for name in names if not _is_tied(adapted, name)]:
            raise InputError(
                f"The adapter {adapter.name} does not fit its base: it {fault} tensor "
                f"{unmatched[0]}. Check the base in {ADAPTER_CONFIG}."
            )


def with_adapter(model: Any, adapter: Location) -> Any:
    """The model with the adapter in effect: merged where that is exact, and else attached."""
    import peft

    if adapter.is_local_folder:
        check_savings_agree(adapter.name, saved_weights(adapter.folder, ADAPTER_ENTRIES))
    path = adapter.arguments["pretrained_model_name_or_path"]
    tensors = peft.load_peft_weights(path, "cpu", **adapter.hub_arguments)
    if vocabulary_size := _saved_vocabulary_size(model, tensors):
        model.resize_token_embeddings(vocabulary_size, mean_resizing=False)
    adapted: Any = peft.PeftModel.from_pretrained(model, path, **adapter.hub_arguments)
    # from_pretrained keeps quiet about tensors that found no place; load_adapter returns them.
    report = adapted.load_adapter(path, adapted.active_adapter, **adapter.hub_arguments)
    _check_fits(adapter, adapted, report)
    if acts_through_wrapper(adapted):
        return adapted
    return adapted.merge_and_unload() if _merges_exactly(model) else adapted.get_base_model()
