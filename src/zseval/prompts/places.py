"""Where the items of a user's file stand in it, in the short form that a run stores."""

from bisect import bisect_right
from collections.abc import Sequence

from zseval.prompts.schema import Place
from zseval.tasks.benchmark import Benchmark


def stored_places(benchmark: Benchmark) -> list[Place]:
    """Give the place of each item that does not follow from the one before it.

    A file with one question on each line needs a single entry, however long it is.
    """
    if not benchmark.places:
        return []
    places: list[Place] = []
    for position, _ in benchmark.items:
        unit, _, number = benchmark.places[position].rpartition(" ")
        place = Place(position, unit, int(number))
        if place != place_of(position, places):
            places.append(place)
    return places


def place_of(position: int, places: Sequence[Place]) -> Place | None:
    """Find an item's place, by counting on from the last stored place before it."""
    index = bisect_right(places, position, key=lambda place: place.item)
    if index == 0:
        return None
    known = places[index - 1]
    return Place(position, known.unit, known.number + position - known.item)
