"""Put a stored model on a device, whole."""

import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from zseval.errors import InputError
from zseval.models.adapters import with_adapter
from zseval.models.source import ModelSource, explained

log = logging.getLogger(__name__)


def choose_device(asked: str | None) -> str:
    gpus = torch.cuda.device_count()
    if asked is None or (asked == "auto" and not gpus):
        return "cuda" if gpus else "cpu"
    present = ["cpu", *(["cuda", "auto"] * bool(gpus)), *(f"cuda:{n}" for n in range(gpus))]
    present += ["mps"] * torch.backends.mps.is_available()
    if asked not in present:
        raise InputError(
            f"This machine has no device {asked}. Use --device {' or '.join(present)}."
        )
    return asked


# Parts that scoring text never uses: other heads, other senses, and buffers that older code saved.
_HARMLESS = re.compile(
    r"(^|\.)(v_head|value_head|score|mtp\w*|nextn\w*|visual|vision\w*|audio\w*|embed_vision|embed_audio"
    r"|multi_modal_projector)\.|\.(attn|attention)\.(masked_)?bias$|(inv_freq|position_ids)$"
)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")


def _check_unused(name: str, tensors: Iterable[str]) -> None:
    unused = sorted(tensors)
    if any("_orig_mod." in tensor for tensor in unused):
        raise InputError(
            f"{name} was saved from a compiled model, so its tensors' names hold `_orig_mod.`. "
            "Save `model._orig_mod` instead, or take that part out of the names."
        )
    if needed := [tensor for tensor in unused if not _HARMLESS.search(tensor)]:
        raise InputError(
            f"{name} has {len(needed)} tensors that its config does not use, so another model "
            f"would be scored: {_some(needed)}. Check its config.json."
        )
    if unused:
        log.info(
            "Not using %d tensors that do not affect text, such as %s.", len(unused), unused[0]
        )


def _refuse_missing(name: str, tensors: Iterable[str]) -> None:
    if missing := sorted(tensors):
        raise InputError(
            f"{name} lacks {len(missing)} of its tensors, and made-up ones would be scored: "
            f"{_some(missing)}. Save or download the checkpoint again."
        )


def _lost_its_own_head(source: ModelSource, model: Any) -> bool:
    """transformers ties a T5's absent head to its embeddings, even if the file says otherwise."""
    if source.config.model_type != "t5":
        return False
    saved = source.base.saved_config()
    return saved.get("tie_word_embeddings") is False and model.lm_head.weight is model.shared.weight


def load_model(source: ModelSource, device: str, dtype: str) -> Any:
    log.info("Loading %s on %s in %s", source.name, device, dtype)
    with explained(f"load {source.name}"):
        model, report = source.auto_class.from_pretrained(
            **source.base.arguments,
            dtype=getattr(torch, dtype),
            device_map=None if device == "cpu" else device,
            trust_remote_code=source.settings.trust_remote_code,
            output_loading_info=True,
            # Its search for an adapter ignores local_files_only, and would wait on the Hub.
            adapter_kwargs={"local_files_only": source.base.offline},
        )
        _check_unused(source.base.name, report["unexpected_keys"])
        _refuse_missing(source.base.name, report["missing_keys"])
        _refuse_missing(source.base.name, ["lm_head.weight"] * _lost_its_own_head(source, model))
        if source.adapter:
            model = with_adapter(model, source.adapter)
    return model.eval()
