"""Keep the caller's random numbers as they were, so that evaluating never changes a training."""

import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def generators_restored() -> Iterator[None]:
    """Put back the global generators of Python, NumPy and torch, even after an error.

    Imports belong inside it too: importing rich, for example, draws from Python's generator.
    A library that is not imported yet has no state to keep, so none is imported here.
    """
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        if numpy_random := sys.modules.get("numpy.random"):
            stack.callback(numpy_random.set_state, numpy_random.get_state())
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            if torch.cuda.is_initialized():
                stack.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        yield


def generator_states() -> bytes:
    """Give a value that changes whenever one of those generators is drawn from."""
    states: list[object] = [random.getstate()]
    if numpy_random := sys.modules.get("numpy.random"):
        states.append(numpy_random.get_state())
    if torch := sys.modules.get("torch"):
        gpu_states = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        states += [state.tolist() for state in (torch.get_rng_state(), *gpu_states)]
    return pickle.dumps(states)
