"""The entry point. It imports next to nothing, so that Ctrl-C is quiet from the first moment."""

import os
import sys


def main() -> None:
    try:
        try:
            from zseval.cli.app import run_app

            run_app()
        finally:
            sys.stdout.flush()  # here, where a closed pipe can be caught
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # Python flushes once more as it exits, and would report that failure too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
