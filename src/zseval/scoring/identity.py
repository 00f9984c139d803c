"""The settings that move a model's scores. They are listed here and nowhere else.

One record serves the cache's key, the check before a stored run is reused, the labels that tell
runs apart, and the notes beside a comparison.
"""

from typing import Any

import msgspec
from typing_extensions import Self

from zseval.settings import ModelSettings


class ChatInfo(msgspec.Struct, frozen=True, kw_only=True):
    system: str | None
    template: str | dict[str, str] | None = None
    writes_space: bool = False  # before a reply
    # The whitespace that ends its prompt for a reply, which lm-eval's tasks score with an option.
    closing_whitespace: str | None = None


class Identity(msgspec.Struct, frozen=True, kw_only=True):
    """To add a setting, add a field here that has its name in `ModelSettings`, and a default."""

    dtype: str
    autocast: str | None = None
    chat: ChatInfo | None
    bos: bool | None = None  # as it was asked for
    bos_token_id: int | None = None
    max_length: int | None = None
    replay: bool  # of the paper's unmasked batches

    @classmethod
    def of(cls, settings: ModelSettings, dtype: str, replay: bool = False) -> Self:
        """Gather the settings. `dtype` is the one that the model runs in, asked for or not."""
        chat = ChatInfo(system=settings.system) if settings.chat else None
        fields: dict[str, Any] = {**vars(settings), "dtype": dtype, "chat": chat, "replay": replay}
        return cls(**{name: fields[name] for name in cls.__struct_fields__})

    def in_words(self) -> dict[str, str]:
        """Describe each setting, as in {"dtype": "bfloat16", "start token": "no bos"}."""
        words = {
            "dtype": self.dtype,
            "chat settings": self._chat_in_words(),
            "start token": {None: "usual start", True: "bos", False: "no bos"}[self.bos],
            "--as-published": "as published" if self.replay else "masked",
        }
        for name in self.__struct_fields__:
            if name not in ("dtype", "chat", "bos", "replay"):
                value = getattr(self, name)
                words[name] = f"{name} {'not set' if value is None else value}"
        return words

    def _chat_in_words(self) -> str:
        if self.chat is None:
            return "no chat"
        return "chat" if self.chat.system is None else f"system {self.chat.system!r}"

    def differences_from(self, other: "Identity") -> list[str]:
        """Name the settings in which the two differ."""
        ours = self.in_words()
        theirs = other.in_words()
        return [name for name in ours if ours[name] != theirs[name]]
