"""Start Python again, for work that must not happen in this process."""

import sys

# The child imports from where the parent does. By itself it would try the working folder first.
_START = "import sys; sys.path[:] = sys.argv[2:]; from {} import {} as run; run(sys.argv[1])"


def command_for(module: str, function: str, argument: str) -> list[str]:
    """Give the command that calls a function. Python's pools would run a user's script again."""
    return [sys.executable, "-c", _START.format(module, function), argument, *map(str, sys.path)]
