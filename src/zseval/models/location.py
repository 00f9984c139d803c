"""Find a model's files: in a folder, in a GGUF file, or on the Hub."""

import difflib
import json
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
    RevisionNotFoundError,
)

from zseval.errors import InputError, import_extra
from zseval.models.hashes import files_hash
from zseval.models.targets import MODEL_FILES
from zseval.types import Record

HUB_TIMEOUT_SECONDS = 10
ADAPTER_CONFIG = "adapter_config.json"
TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
    "spiece.model",
    "tekken.json",
)
_TOKENIZER_PARTS = (
    "token*",
    "*_tokens*.json",
    "vocab.*",
    "merges.txt",
    "tekken.json",
    "*.model",
    "chat_template*",
)
_WEIGHT_FILES = ("*.safetensors", "pytorch_model*.bin", "adapter_*", "*.index.json", "*.py")
WELL_KNOWN = (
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
    offline: bool = False

    @property
    def hub_arguments(self) -> Record:
        return {"revision": self.commit, "local_files_only": self.offline} if self.commit else {}

    @property
    def arguments(self) -> Record:
        """What `from_pretrained` needs to read from here."""
        if self.commit:
            return {"pretrained_model_name_or_path": self.name, **self.hub_arguments}
        gguf = {"gguf_file": self.gguf_file} if self.gguf_file else {}
        return {"pretrained_model_name_or_path": str(self.folder), **gguf}

    def holds(self, filename: str) -> bool:
        if self.commit:
            return _hub_file(self.name, filename, self.commit, self.offline) is not None
        return not self.gguf_file and (self.folder / filename).exists()

    def has_tokenizer(self) -> bool:
        return bool(self.gguf_file) or any(map(self.holds, TOKENIZER_FILES))

    def _hash_of(self, patterns: Iterable[str]) -> str:
        if self.commit:
            return self.commit
        if self.gguf_file:
            return files_hash([self.folder / self.gguf_file])
        return files_hash(path for pattern in patterns for path in self.folder.glob(pattern))

    @cached_property
    def fingerprint(self) -> str:
        return self._hash_of(_WEIGHT_FILES)

    @cached_property
    def tokenizer_fingerprint(self) -> str:
        return self._hash_of(_TOKENIZER_PARTS)

    def saved_config(self) -> dict[str, Any]:
        """config.json's own keys. A loaded config adds defaults, which vary with the library."""
        path = self.folder / "config.json"
        saved = json.loads(path.read_bytes()) if self.holds(path.name) else {}
        return {
            k: v for k, v in saved.items() if k not in ("transformers_version", "_name_or_path")
        }

    def check_weights_are_whole(self) -> None:
        """Reads the files' headers only. A trainer may still be writing them."""
        if self.commit or self.gguf_file:
            return
        files = {path for pattern in MODEL_FILES for path in self.folder.glob(pattern)}
        for index in self.folder.glob("*model*.index.json"):
            shards = {
                self.folder / n for n in json.loads(index.read_bytes())["weight_map"].values()
            }
            files |= shards if shards & files else set()  # an index may outlive its shards
        cut = sorted(path.name for path in files if not _is_whole(path))
        if cut or not files:
            fault = f"{cut[0]} is cut or missing" if cut else "it holds no weights"
            raise InputError(f"Cannot load {self.name}: {fault}. Save or download it again.")


def _is_whole(path: Path) -> bool:
    try:
        if path.suffix == ".safetensors":
            with safetensors.safe_open(path, "numpy"):
                return True
        with path.open("rb") as file:  # torch's older format is no zip, and only loading can tell
            return file.read(2) not in (b"", b"PK") or zipfile.is_zipfile(file)
    except (OSError, safetensors.SafetensorError):
        return False


def _hub_is_unreachable(name: str, filename: str, revision: str | None) -> bool:
    """Asked once: left to itself, the library retries each absent file for half a minute."""
    url = huggingface_hub.hf_hub_url(name, filename, revision=revision)
    try:
        huggingface_hub.get_hf_file_metadata(url, timeout=HUB_TIMEOUT_SECONDS)
    except HfHubHTTPError as error:
        return error.response.status_code >= 500 or error.response.status_code == 429
    except Exception:  # the connection errors are those of whichever HTTP library it uses
        return True
    return False


def _hub_file(name: str, filename: str, revision: str | None, offline: bool) -> Path | None:
    try:
        return Path(
            huggingface_hub.hf_hub_download(
                name, filename, revision=revision, local_files_only=offline
            )
        )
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
        offline = _hub_is_unreachable(name, markers[0], revision)
        for marker in markers:
            if found := _hub_file(name, marker, revision, offline):
                return Location(name, found.parent, commit=found.parent.name, offline=offline)
    except GatedRepoError as error:
        raise InputError(f"{name} is gated. Accept its terms, then run `hf auth login`.") from error
    except RevisionNotFoundError as error:
        raise InputError(f"{name} has no revision {revision!r}. Check --revision.") from error
    except (HfHubHTTPError, HFValidationError):
        pass
    nearest = difflib.get_close_matches(name, WELL_KNOWN, n=1, cutoff=0.3)
    hint = f" Did you mean {nearest[0]!r}?" if nearest and nearest[0] != name else ""
    at = f" at revision {revision!r}" if revision else ""
    raise InputError(
        f"Unknown model {name!r}{at}: it is not on disk, and the Hub did not give it.{hint} "
        "Check the name and the network; a private model needs `hf auth login`."
    )


def locate_tokenizer(name: str) -> Location:
    """Given no files, transformers would build an empty tokenizer without a word."""
    return locate(name, None, TOKENIZER_FILES)
