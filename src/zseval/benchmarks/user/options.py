"""What a user may say about a question file, and the limits on one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from zseval.core import check_name

ROLES = ("question", "options", "answer", "context", "id")
ANSWER_KINDS = ("letter", "text", "from-0", "from-1")

MAX_FILE_BYTES = 256 << 20
MAX_UNPACKED_BYTES = 1024 << 20
MAX_ROWS = 2_000_000
MAX_NESTING = 20
MAX_ITEM_CHARACTERS = 100_000


@dataclass(frozen=True)
class FileOptions:
    columns: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    answers: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    group_by: str | None = None

    def __post_init__(self) -> None:
        for role in self.columns:
            check_name("column role", role, ROLES)
        if self.answers is not None:
            check_name("kind of answer", self.answers, ANSWER_KINDS)
