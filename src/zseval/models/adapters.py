"""Put a PEFT adapter on its base model, or refuse: a dropped adapter would score as the base."""

from typing import Any

import torch
from torch import nn

from zseval.errors import InputError
from zseval.models.location import Location


def acts_through_wrapper(model: Any) -> bool:
    """Prompt tuning and activated LoRA work in the PEFT wrapper, not in the layers."""
    config = model.active_peft_config
    return bool(config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None))


def virtual_tokens(model: Any) -> int:
    """Prompt tuning puts these before every input."""
    return getattr(getattr(model, "active_peft_config", None), "num_virtual_tokens", None) or 0


def _merges_exactly(model: Any) -> bool:
    """A small change to a quantised or half-precision weight would be rounded away."""
    is_exact = not getattr(model, "is_quantized", False) and model.dtype == torch.float32
    # Merging into an embedding that is tied to the head would change both.
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    return is_exact and isinstance(ends[0], nn.Embedding) and isinstance(ends[1], nn.Linear)


def _is_tied(adapted: Any, key: str) -> bool:
    """A tied head's trainable tokens are the embeddings' own, and are saved only there."""
    layer, found, _ = key.partition(".trainable_tokens_")
    return bool(found and getattr(adapted.get_submodule(layer), "tied_adapter", None))


def _saved_vocabulary(model: Any, tensors: dict[str, Any]) -> int | None:
    """An adapter that was trained with added tokens carries the resized embeddings."""
    embeddings = model.get_input_embeddings()
    name = next(name for name, module in model.named_modules() if module is embeddings)
    endings = (
        f"{name}.weight",
        f"{name}.base_layer.weight",
        f"{name}.token_adapter.base_layer.weight",
    )
    return next((len(tensor) for key, tensor in tensors.items() if key.endswith(endings)), None)


def with_adapter(model: Any, adapter: Location) -> Any:
    import peft

    path, hub = adapter.arguments["pretrained_model_name_or_path"], adapter.hub_arguments
    vocabulary = _saved_vocabulary(model, peft.load_peft_weights(path, "cpu", **hub))
    if vocabulary:
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
    adapted: Any = peft.PeftModel.from_pretrained(model, path, **hub)
    # from_pretrained keeps quiet about tensors that found no place; load_adapter returns them.
    loaded = adapted.load_adapter(path, adapted.active_adapter, **hub)
    # PEFT saves a second copy of a fully trained module under this name, and never reads it.
    unused = [key for key in loaded.unexpected_keys if ".modules_to_save." not in key]
    if unmatched := [key for key in (*loaded.missing_keys, *unused) if not _is_tied(adapted, key)]:
        raise InputError(
            f"The adapter {adapter.name} does not fit its base: {len(unmatched)} tensors are "
            f"missing or unused, such as {unmatched[0]}. Check the base in adapter_config.json."
        )
    if acts_through_wrapper(adapted):
        return adapted
    return adapted.merge_and_unload() if _merges_exactly(model) else adapted.get_base_model()
