"""The files that hold a model's weights: which of them are loaded, and whether they are sound."""

import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import safetensors

from zseval.errors import InputError
from zseval.models.files.expansion import MODEL_FILES

if TYPE_CHECKING:
    from torch import Tensor

# Where a folder holds several, transformers and PEFT load the first and ignore the rest.
MODEL_ENTRIES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
ADAPTER_ENTRIES = ("adapter_model.safetensors", "adapter_model.bin")

# Tensors that scoring text never uses.
_IRRELEVANT_TENSOR = re.compile(
    r"""
    (^|\.) (v_head | value_head | score | mtp\w* | nextn\w*) \.     # other heads
    | (^|\.) (visual | vision\w* | audio\w* | embed_vision | embed_audio
              | multi_modal_projector) \.                           # other senses
    | \. (attn | attention) \. (masked_)?bias $                     # masks that older code saved
    | (inv_freq | position_ids) $                                   # tables that it saved
    """,
    re.VERBOSE,
)


def is_irrelevant(tensor_name: str) -> bool:
    return bool(_IRRELEVANT_TENSOR.search(tensor_name))


class SavedWeights(NamedTuple):
    """One complete saving of the weights: a single file, or an index with its shards."""

    entry: str  # the name of the single file, or of the index
    files: list[Path]

    def tensors(self) -> Iterator[tuple[str, "Tensor"]]:
        """Each tensor with its name. The files are mapped, so only what is used is read."""
        from transformers.modeling_utils import load_state_dict  # slow to import

        for path in self.files:
            yield from load_state_dict(str(path)).items()


def shards_of(index: Path) -> list[Path]:
    shard_by_tensor = json.loads(index.read_bytes())["weight_map"]
    return [index.parent / shard for shard in sorted(set(shard_by_tensor.values()))]


def saved_weights(folder: Path, entries: tuple[str, ...]) -> list[SavedWeights]:
    """The savings that a folder holds, starting with the one that is loaded."""
    found = []
    for entry in entries:
        path = folder / entry
        if not path.is_file():
            continue
        files = shards_of(path) if entry.endswith(".index.json") else [path]
        if any(file.exists() for file in files):  # An index may outlive its shards.
            found.append(SavedWeights(entry, files))
    return found


def _is_whole(path: Path) -> bool:
    try:
        if path.suffix == ".safetensors":
            with safetensors.safe_open(path, "numpy"):
                return True
        with path.open("rb") as file:
            signature = file.read(2)
        if signature == b"PK":
            return zipfile.is_zipfile(path)
        # This is torch's older format, where only loading can tell.
        return len(signature) > 0
    except (OSError, safetensors.SafetensorError):
        return False


def check_files_are_whole(name: str, folder: Path) -> None:
    """Refuse weights that a trainer is still writing. Only the files' headers are read."""
    files: set[Path] = set()
    for pattern in MODEL_FILES:
        files.update(folder.glob(pattern))
    for saving in saved_weights(folder, MODEL_ENTRIES):
        files.update(saving.files)
    if not files:
        raise InputError(f"Cannot load {name}: it holds no weights. Save or download it again.")
    for path in sorted(files):
        if not _is_whole(path):
            raise InputError(
                f"Cannot load {name}: {path.name} is cut or missing. Save or download it again."
            )


def _are_equal(first: "Tensor", second: "Tensor") -> bool:
    if first.dtype != second.dtype:
        first = first.double()
        second = second.double()
    return first.equal(second)


def _first_difference(loaded: SavedWeights, ignored: SavedWeights, prefix: str) -> str | None:
    """The name of a loaded tensor that the ignored saving lacks, or has other values for."""
    ignored_tensors = {name.removeprefix(prefix): tensor for name, tensor in ignored.tensors()}
    for name, tensor in loaded.tensors():
        if is_irrelevant(name):
            continue
        counterpart = ignored_tensors.get(name.removeprefix(prefix))
        if counterpart is None or not _are_equal(tensor, counterpart):
            return name
    return None


def check_savings_agree(name: str, savings: list[SavedWeights], optional_prefix: str = "") -> None:
    """Refuse a folder that holds two different sets of weights.

    Saving in another format leaves the older files, and those may be the ones that are loaded.
    Equal copies are common in downloaded folders. Their names may differ by `optional_prefix`,
    such as GPT-2's "transformer.".
    """
    for ignored in savings[1:]:
        loaded = savings[0]
        if tensor_name := _first_difference(loaded, ignored, optional_prefix):
            raise InputError(
                f"{name} holds two different sets of weights: {loaded.entry} and {ignored.entry} "
                f"disagree on {tensor_name}. Move the one that you do not mean out of the folder."
            )
