"""The most memory that this process has held."""

import sys


def peak_bytes_of_process() -> int | None:
    if sys.platform == "win32":  # it has no `resource` module
        return None
    import resource

    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit
