"""An object in a child process, since a failed assertion in llama.cpp ends its whole process."""

import importlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from zseval.children import command_for
from zseval.errors import InputError, ZsevalError

_AFTER_A_TRACEBACK = 1  # Python's exit code


class LlamaCppError(Exception):
    """A call to llama.cpp failed. It has written the cause to the standard error."""


class Child:
    def __init__(self, module: str, advice: Callable[[str], str]) -> None:
        """Start to import a module there. `advice` turns a failure's cause into a whole message."""
        self._advice = advice
        resources = ExitStack()
        self.close = weakref.finalize(self, resources.close)
        self._errors = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._process = subprocess.Popen(
            command_for(__name__, "serve", module),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            # Otherwise llama.cpp starts a debugger when it aborts.
            env=os.environ | {"GGML_NO_BACKTRACE": "1"},
        )
        resources.enter_context(suppress(BrokenPipeError))  # from closing a dead child's input
        resources.enter_context(self._process)
        resources.callback(self._process.kill)

    def make(self, class_name: str, *arguments: Any) -> None:
        """Make the object, of a class in that module. It must come before any call."""
        self.call(class_name, *arguments)

    def call(self, method: str, *arguments: Any) -> Any:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        try:
            pickle.dump((method, arguments), self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise self._failure() from error
        except BaseException:  # after an interruption, its reply would be taken for the next one
            self.close()
            raise

    def _failure(self) -> ZsevalError:
        code = self._process.wait()
        self._errors.seek(0)
        lines = self._errors.read().decode(errors="replace").splitlines()
        self.close()
        if code == -9:  # killed, which is what the system does when memory runs out
            return ZsevalError(
                "The process that runs llama.cpp was killed, most likely for lack of memory. "
                "Finished scores are kept: free some, or give a lower --max-length, and run again."
            )
        if code == _AFTER_A_TRACEBACK and lines:
            return ZsevalError(
                f"The process that runs llama.cpp failed ({lines[-1]}). Install llama-cpp-python "
                "again, or report this fault."
            )
        causes = [line.strip().rstrip(".") for line in lines if line.strip()]
        return InputError(self._advice("; ".join(causes[-3:]) or f"it ended with code {code}"))


def serve(module: str) -> None:
    """Answer the parent's calls, until it closes the pipe or a call fails."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets it too, and ends this process
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a library prints is no reply
    imported = importlib.import_module(module)
    served = None
    with suppress(EOFError, BrokenPipeError, LlamaCppError):
        while True:
            name, arguments = pickle.load(sys.stdin.buffer)
            if served is None:
                served = getattr(imported, name)(*arguments)
                result = None
            else:
                result = getattr(served, name)(*arguments)
            pickle.dump(result, replies)
            replies.flush()
