"""Find a model's files: in a folder, in a GGUF file, or on the Hub."""

import difflib
import glob
import json
import os
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from zseval.errors import InputError
from zseval.extras import require_extra
from zseval.models.files.hashes import files_hash
from zseval.models.files.weight_files import MODEL_ENTRIES, SavedWeights, saved_weights
from zseval.patches import environment
from zseval.types import Record

HUB_TIMEOUT_SECONDS = 10
MODEL_CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
MODEL_MARKERS = (MODEL_CONFIG, ADAPTER_CONFIG)
_GGUF_PART = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
# A folder has a tokenizer if it holds one of these.
TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
    "spiece.model",
    "tekken.json",
)
# Every file that may change what a tokenizer does.
_TOKENIZER_PATTERNS = (
    "token*",
    "*_tokens*.json",
    "vocab.*",
    "merges.txt",
    "tekken.json",
    "*.model",
    "*.spm",
    "*.tiktoken",
    "chat_template*",
    "additional_chat_templates/*",
)
# Every file besides the config that may change what a model computes.
_WEIGHT_PATTERNS = ("*.safetensors", "pytorch_model*.bin", "adapter_*", "*.index.json", "*.py")
# Offered when a name is misspelt.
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
    tokenizer_file: str | None = None  # a tokenizer.json that was named by itself

    @property
    def is_local_folder(self) -> bool:
        return not self.commit and not self.gguf_file

    @property
    def gguf_path(self) -> Path | None:
        return self.folder / self.gguf_file if self.gguf_file else None

    @property
    def hub_arguments(self) -> Record:
        return {"revision": self.commit, "local_files_only": self.offline} if self.commit else {}

    @property
    def arguments(self) -> Record:
        """What `from_pretrained` needs to read from here."""
        if self.commit:
            return {"pretrained_model_name_or_path": self.name, **self.hub_arguments}
        return {"pretrained_model_name_or_path": str(self.folder)}

    @property
    def _gguf_parts(self) -> list[Path]:
        """A large model is split over several files, and llama.cpp is given the first."""
        part = _GGUF_PART.fullmatch(self.gguf_file or "")
        if part is None:
            return [self.gguf_path] if self.gguf_path else []
        return list(self.folder.glob(f"{glob.escape(part[1])}-?????-of-{part[2]}.gguf"))

    def holds(self, filename: str) -> bool:
        """Whether it has this file. One on the Hub is downloaded into `folder`."""
        if self.commit:
            return _hub_file(self.name, filename, self.commit, self.offline) is not None
        return self.is_local_folder and (self.folder / filename).exists()

    def has_tokenizer(self) -> bool:
        return bool(self.gguf_file) or any(self.holds(file) for file in TOKENIZER_FILES)

    def saved_config(self) -> dict[str, Any]:
        """config.json's own keys. A loaded config adds defaults, which vary with the library."""
        if not self.holds(MODEL_CONFIG):
            return {}
        config: dict[str, Any] = json.loads((self.folder / MODEL_CONFIG).read_bytes())
        config.pop("transformers_version", None)
        config.pop("_name_or_path", None)
        return config

    def saved_weights(self) -> list[SavedWeights]:
        """The model's savings that are on disk, starting with the one that is loaded."""
        if self.gguf_file:
            return []
        # A config may name the file to load, and transformers then looks for no other.
        named_entry = self.saved_config().get("transformers_weights")
        return saved_weights(self.folder, (named_entry,) if named_entry else MODEL_ENTRIES)

    def weights_bytes(self) -> int | None:
        """The size of the weights that are loaded. One on the Hub has none until it is fetched."""
        if self.gguf_path:
            return sum(part.stat().st_size for part in self._gguf_parts)
        savings = self.saved_weights()
        if not savings or not all(file.exists() for file in savings[0].files):
            return None
        return sum(file.stat().st_size for file in savings[0].files)

    def _hash_of(self, patterns: Iterable[str], more_files: Iterable[Path] = ()) -> str:
        if self.gguf_path:
            return files_hash(self._gguf_parts)
        files = list(more_files)
        for pattern in patterns:
            files += self.folder.glob(pattern)
        return files_hash(files)

    @cached_property
    def fingerprint(self) -> str:
        """The Hub commit, or a hash of the weights and the code."""
        if self.commit:
            return self.commit
        # An index may give its shards any names, also in a subfolder.
        savings = self.saved_weights()
        return self._hash_of(_WEIGHT_PATTERNS, savings[0].files if savings else ())

    @cached_property
    def tokenizer_fingerprint(self) -> str:
        """The Hub commit, or a hash of the tokenizer's files."""
        if self.tokenizer_file:
            return files_hash([self.folder / self.tokenizer_file])
        return self.commit or self._hash_of(_TOKENIZER_PATTERNS)


def without_hub_kernels() -> AbstractContextManager[None]:
    """Keep transformers from fetching code, as it does for a GPU on loading and in a first pass.

    A user who sets the variable is obeyed, since some quantised models run only with such code.
    """
    return environment({"USE_HUB_KERNELS": os.environ.get("USE_HUB_KERNELS", "NO")})


def _hub_is_unreachable(name: str, filename: str, revision: str | None) -> bool:
    """Ask the Hub once. Left to itself, the library retries each absent file for half a minute."""
    import huggingface_hub  # slow to import, which commands without a model should not wait for
    from huggingface_hub.errors import HfHubHTTPError

    url = huggingface_hub.hf_hub_url(name, filename, revision=revision)
    try:
        huggingface_hub.get_hf_file_metadata(url, timeout=HUB_TIMEOUT_SECONDS)
    except HfHubHTTPError as error:
        return error.response.status_code >= 500 or error.response.status_code == 429
    except Exception:  # The connection errors are those of whichever HTTP library it uses.
        return True
    return False


def _hub_file(name: str, filename: str, revision: str | None, offline: bool) -> Path | None:
    import huggingface_hub
    from huggingface_hub.errors import EntryNotFoundError

    try:
        path = huggingface_hub.hf_hub_download(
            name, filename, revision=revision, local_files_only=offline
        )
    except EntryNotFoundError:
        return None
    return Path(path)


def is_gguf_file(name: str) -> bool:
    path = Path(name).expanduser()
    return path.suffix == ".gguf" and path.is_file()


def _locate_on_disk(name: str, path: Path, markers: tuple[str, ...]) -> Location:
    if is_gguf_file(name):
        require_extra("gguf", needed_by=name)  # it is imported only by a child process
        return Location(name, path.absolute().parent, gguf_file=path.name)
    if any((path / marker).is_file() for marker in markers):
        return Location(name, path.absolute())
    cause = f"is one file, with no {markers[0]}" if path.is_file() else f"holds no {markers[0]}"
    fix = "Give a folder that save_pretrained wrote"
    if MODEL_CONFIG in markers:
        fix += (
            ", or for a checkpoint of your own, a function that loads it: --loader FILE.py:FUNCTION"
        )
    raise InputError(f"{name} {cause}. {fix}.")


def _locate_on_hub(name: str, revision: str | None, markers: tuple[str, ...]) -> Location:
    from huggingface_hub import errors

    try:
        offline = _hub_is_unreachable(name, markers[0], revision)
        for marker in markers:
            if path := _hub_file(name, marker, revision, offline):
                snapshot = path.parent  # The Hub's cache names it after its commit.
                return Location(name, snapshot, commit=snapshot.name, offline=offline)
    except errors.GatedRepoError as error:
        raise InputError(f"{name} is gated. Accept its terms, then run `hf auth login`.") from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"{name} has no revision {revision!r}. Check --revision.") from error
    except (errors.HfHubHTTPError, errors.HFValidationError):
        pass  # The Hub does not tell a private repository from one that does not exist.
    nearest = difflib.get_close_matches(name, WELL_KNOWN, n=1, cutoff=0.3)
    hint = f" Did you mean {nearest[0]!r}?" if nearest and nearest[0] != name else ""
    at_revision = f" at revision {revision!r}" if revision else ""
    raise InputError(
        f"Unknown model {name!r}{at_revision}: it is not on disk, and the Hub did not give it."
        f"{hint} Check the name and the network; a private model needs `hf auth login`."
    )


def locate(name: str, revision: str | None, markers: tuple[str, ...]) -> Location:
    """Find a GGUF file, or a folder or repository that holds one of the `markers` files."""
    path = Path(name).expanduser()
    if path.suffix == ".gguf" and not path.exists():
        raise InputError(
            f"There is no file {name}. Check its path. One on the Hub must be fetched first, with "
            "`hf download REPOSITORY FILE --local-dir .`"
        )
    if not path.exists():
        return _locate_on_hub(name, revision, markers)
    if revision is not None:
        raise InputError(f"--revision is for Hub models, and {name} is on disk. Drop it.")
    return _locate_on_disk(name, path, markers)


def locate_tokenizer(name: str, revision: str | None = None) -> Location:
    """Find a tokenizer's files. Without any, transformers would silently build an empty one."""
    path = Path(name).expanduser()
    if path.suffix == ".json" and not path.is_dir():
        if not path.exists():
            raise InputError(f"There is no {name}. Check the tokenizer's path.")
        return Location(name, path.absolute().parent, tokenizer_file=path.name)
    return locate(name, revision, TOKENIZER_FILES)
