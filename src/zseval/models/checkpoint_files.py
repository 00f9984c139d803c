"""`--loader`: checkpoints that only the user's own code can load, such as state dicts."""

import importlib.util
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

from zseval.errors import InputError, first_line
from zseval.files import sha256
from zseval.models.files.hashes import files_hash
from zseval.models.files.location import Location
from zseval.models.stored import StoredModel
from zseval.settings import ModelSettings

A_MOMENT_SECONDS = 120  # within which a trainer may still be writing a checkpoint


class LoaderError(InputError):
    """The user's loader raised an error on one checkpoint."""


def _in_words(error: BaseException) -> str:
    """Quote the user's own error, with the line that raised it."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {first_line(error)} ({frame.filename}, line {frame.lineno})"


@cache
def _imported(file: Path, _changed_at: int) -> Any:
    """Run the file once for each of its versions. It can import what lies beside it, or here."""
    sys.path += [folder for folder in (str(file.parent), str(Path.cwd())) if folder not in sys.path]
    name = file.stem if file.stem not in sys.modules else f"zseval_loader_{file.stem}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _function(loader: Any) -> Callable[..., Any]:
    if callable(loader):
        return loader  # type: ignore[no-any-return]
    name, _, function_name = str(loader).rpartition(":")
    file = Path(name).expanduser()
    if file.suffix != ".py" or not file.is_file():
        raise InputError(
            f"--loader takes a file and a function in it, such as train.py:load, and {loader} "
            "names no Python file."
        )
    try:
        with redirect_stdout(sys.stderr):
            module = _imported(file.resolve(), file.stat().st_mtime_ns)
    except (Exception, SystemExit) as error:  # a script may parse the command line, and exit
        raise InputError(
            f"Importing {name} failed: {_in_words(error)}. If it is a script, put its work under "
            '`if __name__ == "__main__":`, or give the loader a file of its own.'
        ) from error
    function = getattr(module, function_name, None)
    if not callable(function):
        raise InputError(f"{name} has no function {function_name}(path, device). Check --loader.")
    return function  # type: ignore[no-any-return]


class CheckpointSource(StoredModel):
    """Only loading it tells what model it holds."""

    def __init__(self, name: str, settings: ModelSettings) -> None:
        self._path = Path(name).expanduser()
        if not self._path.exists():
            raise InputError(
                f"There is no {name}. With --loader, each MODEL is a file or a folder."
            )
        super().__init__(name, settings, Location(name, self._path.absolute().parent))
        self._load = _function(settings.loader)

    @property
    def _files(self) -> list[Path]:
        return list(self._path.rglob("*")) if self._path.is_dir() else [self._path]

    @property
    def was_just_written(self) -> bool:
        changed_at = max(path.stat().st_mtime for path in (self._path, *self._files))
        return time.time() - changed_at < A_MOMENT_SECONDS

    def load(self, device: Any) -> tuple[Any, Any]:
        """Give the model, and its tokenizer if the loader returns one."""
        from torch import nn

        try:
            with redirect_stdout(sys.stderr):  # which leaves --json whole
                loaded = self._load(str(self._path), device)
        except (Exception, SystemExit) as error:
            raise LoaderError(f"The loader failed on {self.name}: {_in_words(error)}.") from error

        is_a_pair = isinstance(loaded, tuple | list) and len(loaded) == 2
        model, tokenizer = loaded if is_a_pair else (loaded, None)
        is_a_tokenizer = tokenizer is None or hasattr(tokenizer, "encode")
        if not isinstance(model, nn.Module) or not is_a_tokenizer:
            parts = loaded if isinstance(loaded, tuple | list) else [loaded]
            returned = ", ".join(type(part).__name__ for part in parts)
            raise InputError(
                f"The loader returned ({returned}) for {self.name}. It must return an nn.Module "
                "and its tokenizer, or with --tokenizer the module alone."
            )
        return model, tokenizer

    @property
    def weights(self) -> str:
        return files_hash(self._files)

    def weights_bytes(self) -> None:
        """Its files may hold an optimizer's state too."""

    def setup_hash(self) -> str:
        """Only the loader's name counts. Its file often holds the whole training, and changes."""
        setup = getattr(self._load, "__name__", "")
        if self.settings.tokenizer_name:
            setup += self._tokenizer_location.tokenizer_fingerprint
        return sha256(setup.encode())

    def dtype_on(self, device: str) -> str:
        return self.settings.dtype or "as loaded"

    @property
    def picks_its_dtype(self) -> bool:
        return self.settings.dtype is None
