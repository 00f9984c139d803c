"""The ways in which reading a question file fails, where a caller may try something else."""

from zseval.errors import InputError


class BadRowError(Exception):
    """What is wrong with one row, as a phrase."""


class NoLayoutError(InputError):
    """These names are not a header of questions."""


class UnfitSettingError(InputError):
    """A setting has nothing to apply to in this file."""

    def __init__(self, message: str, setting: str, column: str | None = None) -> None:
        super().__init__(message)
        self.setting = setting  # such as "sheet" or "columns.context"
        self.column = column  # the name that the user gave, if the file lacks that column


class MissingColumnError(UnfitSettingError, NoLayoutError):
    """A column that the user named is not among these names."""
