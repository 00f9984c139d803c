"""Whether a server holds the model that the user named, and whether it still does."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from zseval.backends.servers.checks import probe_scores
from zseval.backends.servers.dialect import Dialect, ServerChangedError, reading_replies
from zseval.errors import InputError, ZsevalError
from zseval.files import home, sha256, write_whole
from zseval.models.files.location import Location
from zseval.models.stored import StoredModel
from zseval.names import in_words
from zseval.types import Record

# How far, in nats, each token of the probe may move while the weights count as the same.
SAME_WEIGHTS_TOLERANCE = 0.005
# The same for a server that has stayed up, where other people's calls may share our batches.
MID_RUN_TOLERANCE = 0.15
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")


def _local_path(model: Location) -> Path:
    return model.folder / model.gguf_file if model.gguf_file else model.folder


def _is_same_path(served_path: str, model: Location) -> bool:
    try:
        return _local_path(model).samefile(served_path)
    except (OSError, ValueError):  # the server may be on another machine
        return False


def _is_card_of(card: Record, model: Location) -> bool:
    """Whether an entry of /v1/models has this model's name, or was loaded from its files."""
    names = [card["id"], card.get("root") or card["id"], *card.get("aliases", ())]
    if model.name in names or any(_is_same_path(name, model) for name in names):
        return True
    # llama-server's router names a model after its file.
    return bool(model.gguf_file) and _local_path(model).stem in names


def _adapter_card(cards: Sequence[Record], adapter: Location) -> Record:
    adapter_cards = [card for card in cards if card.get("parent")]
    for card in adapter_cards:
        if _is_card_of(card, adapter):
            return card
    served = in_words([card["id"] for card in cards])
    raise InputError(
        f"The server has {served}, but not the adapter {adapter.name}. Start it with "
        f"{adapter.name}=ITS_PATH after vLLM's --lora-modules or SGLang's --lora-paths."
    )


def choose_card(cards: Sequence[Record], source: StoredModel) -> Record:
    """Pick the entry of /v1/models that stands for the user's model."""
    if not cards:
        raise InputError("The server has no model. Load one, and run the same command again.")
    # llama-server lists no adapters here: it applies them to its model.
    if source.adapter and cards[0].get("owned_by") != "llamacpp":
        return _adapter_card(cards, source.adapter)
    base_cards = [card for card in cards if not card.get("parent")]
    for card in base_cards:
        if _is_card_of(card, source.base):
            return card
    # A lone model may be served under any name, or under several.
    if len({card.get("root") or card["id"] for card in base_cards}) == 1:
        return base_cards[0]
    served = in_words([card["id"] for card in cards])
    raise InputError(
        f"The server has {served}, and none is named {source.base.name}. Give the Hub id, folder "
        "or GGUF file of one of them as MODEL, or serve only one."
    )


def _check_same_origin(root: str, served_name: str, model: Location) -> None:
    """Refuse a server whose weights, loaded from `root`, are known not to be those of `model`.

    A GGUF file may be made from any model, and a folder on another machine may hold any. So
    these pass unless they can be compared with a file or folder of the same kind here.
    """
    if _is_same_path(root, model):
        return
    mismatch = f"The server holds {root}, not {model.name}. Give that as MODEL"
    # Unlike Path's methods, these give False for a path that we may not look at.
    if os.path.exists(root):  # noqa: PTH110
        is_file = os.path.isfile(root)  # noqa: PTH113
        if not model.commit and is_file == bool(model.gguf_file):
            raise InputError(f"{mismatch}.")
        return

    is_hub_id = _HUB_ID.fullmatch(root) and not root.endswith(".gguf")
    if not is_hub_id or served_name == model.name:
        return
    if model.commit and "/" in model.name:
        names_agree = root.lower() == model.name.lower()
    else:  # gpt2 and downloads/gpt2 both stand for openai-community/gpt2
        names_agree = Path(root).name.lower() == Path(model.name).name.lower()
    if not names_agree:
        raise InputError(
            f"{mismatch}. If they are one model, start the server with "
            f"--served-model-name {model.name}."
        )


def check_holds_named_model(dialect: Dialect, source: StoredModel) -> None:
    """Refuse a server whose metadata shows another model than the one that the user named."""
    metadata = dialect.metadata
    if source.adapter and not metadata.adapters:
        raise InputError(
            f"{source.name} is an adapter, and the server applies none. Start it with --lora."
        )
    if len(metadata.adapters) > 1 or (metadata.adapters and not source.adapter):
        raise InputError(
            f"The server applies {in_words(metadata.adapters)} to its model, so it is not "
            f"{source.name}. Serve one adapter and give its folder as MODEL, or drop --lora."
        )

    root = metadata.adapters[0] if source.adapter else metadata.root
    if root:
        _check_same_origin(root, dialect.model, source.adapter or source.base)

    # The sizes of one family share a vocabulary, so that check cannot tell them apart.
    hidden_size = source.hidden_size
    if hidden_size and metadata.hidden_size and hidden_size != metadata.hidden_size:
        raise InputError(
            f"The server's {dialect.model} is not {source.name}: its hidden size is "
            f"{metadata.hidden_size}, not {hidden_size}. Give the model that it serves as MODEL."
        )


def _probes_agree(first: Sequence[float], second: Sequence[float], tolerance: float) -> bool:
    return len(first) == len(second) and np.allclose(first, second, rtol=0, atol=tolerance)


def check_is_unchanged(dialect: Dialect, first_probe: Sequence[float], was_down: bool) -> None:
    """Read the metadata and score the probe again, and stop the run if either has changed."""
    with reading_replies():
        metadata = dialect.read_metadata()
    if metadata.root != dialect.metadata.root:
        raise ServerChangedError(f"it now holds {metadata.root}, not {dialect.metadata.root}")
    if metadata != dialect.metadata:
        raise ServerChangedError(f"it now describes {dialect.model} differently")
    tolerance = SAME_WEIGHTS_TOLERANCE if was_down else MID_RUN_TOLERANCE
    if not _probes_agree(first_probe, probe_scores(dialect), tolerance):
        raise ServerChangedError("it now gives the same text other scores")


def probes_folder() -> Path:
    return home() / "servers"


def weights_name(dialect: Dialect, probe: list[float]) -> str:
    """The name under which this server's scores are cached.

    Other weights may stand behind the same metadata. So a name is used again only if the probe
    that was stored under it agrees with this one.
    """
    description = json.dumps([dialect.name, dialect.model, dialect.metadata], sort_keys=True)
    folder = probes_folder() / sha256(description.encode())[:32]
    for path in sorted(folder.glob("*.json")):
        with suppress(OSError, ValueError, TypeError):  # a damaged file matches nothing
            if _probes_agree(json.loads(path.read_bytes()), probe, SAME_WEIGHTS_TOLERANCE):
                return f"served:{path.stem}"
    name = sha256(f"{description}{probe}".encode())[:32]
    with suppress(ZsevalError):  # a read-only home costs only the cache
        write_whole(folder / f"{name}.json", json.dumps(probe).encode())
    return f"served:{name}"
