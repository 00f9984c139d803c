"""An Evaluator asks the same of each model, so what one call works out serves the next."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

Result = TypeVar("Result")

MOST_TOKENS = 1 << 25  # of the requests whose batches are kept, which then take about 600 MB


class _Entry(NamedTuple):
    objects: Sequence[object]  # holding them keeps their ids from reuse
    result: Any


class Kept:
    """Keeps functions' results, by the very objects that they were given. Nobody may change one."""

    def __init__(self) -> None:
        self._of_the_last_call: dict[Hashable, _Entry] = {}
        self._of_this_call: dict[Hashable, _Entry] = {}
        self._room_left = 0

    def start_call(self) -> None:
        """Forget what the last call did not use. Before the first call, nothing is kept."""
        self._of_the_last_call = self._of_this_call
        self._of_this_call = {}
        self._room_left = MOST_TOKENS

    def take_room(self, token_count: int) -> None:
        """Count the tokens that are about to be scored. Past the limit, nothing more is kept."""
        self._room_left -= token_count

    def result(
        self, function: Callable[..., Result], objects: Sequence[object], *settings: Hashable
    ) -> Result:
        """Give `function(objects, *settings)`."""
        key = (function, tuple(map(id, objects)), settings)
        entry = self._of_the_last_call.get(key)
        result: Result = entry.result if entry else function(objects, *settings)
        self._keep(key, objects, result)
        return result

    def results(
        self,
        function: Callable[..., Iterator[Result]],
        objects: Sequence[object],
        *settings: Hashable,
    ) -> Iterator[Result]:
        """Yield what the function does, each as soon as it is made, so that a GPU need not wait."""
        key = (function, tuple(map(id, objects)), settings)
        entry = self._of_the_last_call.get(key)
        results = []
        for result in entry.result if entry else function(objects, *settings):
            if self._room_left > 0:
                results.append(result)
            yield result
        self._keep(key, objects, results)

    def _keep(self, key: Hashable, objects: Sequence[object], result: object) -> None:
        if self._room_left > 0:
            self._of_this_call[key] = _Entry(tuple(objects), result)
