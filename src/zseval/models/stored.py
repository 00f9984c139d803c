"""What all stored models have, whatever runs them: their files, and their tokenizer."""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any

from zseval.errors import InputError
from zseval.files import sha256
from zseval.models.files.expansion import step_of
from zseval.models.files.location import Location, locate_tokenizer
from zseval.models.info import ModelInfo
from zseval.models.tokenizers.adapters import name_of
from zseval.models.tokenizers.loading import load_tokenizer, tokenizer_hash
from zseval.settings import ModelSettings


class StoredModel:
    """Making one loads no weights."""

    family: str
    hidden_size: int | None
    is_encoder_decoder: bool

    def __init__(
        self, name: str, settings: ModelSettings, base: Location, adapter: Location | None = None
    ) -> None:
        self.name = name
        self.settings = settings
        self.base = base
        self.adapter = adapter
        self._tokenizer = settings.loaded_tokenizer

    # What each way of running a model says for itself

    def info(self, device: str) -> ModelInfo:
        raise NotImplementedError

    def dtype_on(self, device: str) -> str:
        raise NotImplementedError

    @property
    def picks_its_dtype(self) -> bool:
        """Whether loading may overrule `dtype_on`."""
        return False

    @property
    def _runs_its_own_code(self) -> bool:
        return False

    # Its files

    @property
    def _locations(self) -> list[Location]:
        return [self.base, self.adapter] if self.adapter else [self.base]

    @property
    def _named_location(self) -> Location:
        """What the user named: the adapter, if there is one."""
        return self.adapter or self.base

    @property
    def weights(self) -> str:
        """The Hub revision or a hash of the files, of the base and of any adapter."""
        return "+".join(location.fingerprint for location in self._locations)

    def weights_bytes(self) -> int | None:
        return None if self.adapter else self.base.weights_bytes()

    def setup_hash(self) -> str | None:
        """A hash of the weights, config and tokenizer as saved. Upgrading a library keeps it."""
        if self.settings.loaded_tokenizer is not None:
            return None
        tokenizer = self._tokenizer_location.tokenizer_fingerprint
        setup = [self.weights, self.base.saved_config(), tokenizer]
        if self._runs_its_own_code:
            setup.append("its own code")
        return sha256(json.dumps(setup, sort_keys=True).encode())

    # The tokenizer

    @cached_property
    def _tokenizer_location(self) -> Location:
        if name := self.settings.tokenizer_name:
            # The model's own repository means the model's revision, not its newest.
            is_the_model = name == self.name and self._named_location.commit
            return locate_tokenizer(name, self._named_location.commit if is_the_model else None)
        named = self._named_location
        candidates = [named]
        if named.is_local_folder and step_of(named.folder) is not None:
            # A trainer may save the tokenizer only once, beside its checkpoints.
            parent_name = os.path.normpath(Path(named.name, ".."))
            candidates.append(Location(parent_name, named.folder.parent))
        candidates.append(self.base)
        for location in candidates:
            if location.has_tokenizer():
                return location
        raise InputError(f"{self.name} has no tokenizer files. Name a tokenizer with --tokenizer.")

    @property
    def tokenizer_name(self) -> str | None:
        if self.settings.loaded_tokenizer is not None:
            return name_of(self.settings.loaded_tokenizer)
        return self._tokenizer_location.name

    @property
    def tokenizer_key(self) -> object:
        """A value that two sources share only if their tokenizers encode alike. It loads nothing.

        It is a hash of the tokenizer's files, or the tokenizer itself where the user passed one.
        """
        if self.settings.loaded_tokenizer is not None:
            return self.settings.loaded_tokenizer
        return tokenizer_hash(self._tokenizer_location, self.settings.trust_remote_code)

    def use_tokenizer(self, tokenizer: Any) -> None:
        """Take a tokenizer that was loaded for the same `tokenizer_key`, to save loading it."""
        self._tokenizer = tokenizer

    def load_tokenizer(self) -> Any:
        """The tokenizer. One that is loaded here is not kept, since a sweep holds many sources."""
        if self._tokenizer is not None:
            return self._tokenizer
        return load_tokenizer(self._tokenizer_location, self.settings.trust_remote_code)
