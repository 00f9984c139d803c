"""Labels that tell runs apart."""

from collections.abc import Sequence
from pathlib import Path

from zseval.grouping import grouped
from zseval.models.files.expansion import distinct_ending
from zseval.store.record import RunInfo, RunRecord

_ORDINALS = ("first", "second", "third")
_LONGEST_TRAIT = 40  # characters; a system message can be far longer


def _traits(info: RunInfo) -> list[str]:
    """List what can differ between two runs of one model, in the same order for every run."""
    model = info.model
    settings = info.identity.in_words()
    if model.server:  # it does not say its dtype, but its file's name often does
        settings["dtype"] = model.server["model"]
    shots = sorted({benchmark.shots for benchmark in info.plan.benchmarks})
    return [
        *settings.values(),
        f"{'/'.join(map(str, shots))}-shot",
        (model.revision or "")[:7],
        "" if model.server else model.device,
    ]


def qualified(name: str, info: RunInfo, namesakes: Sequence[RunInfo]) -> str:
    """Add to a name what differs between the runs that bear it, as in "gpt2 (bfloat16)"."""
    traits_of_namesakes = [_traits(namesake) for namesake in namesakes]
    differing = []
    for position, trait in enumerate(_traits(info)):
        if trait and any(traits[position] != trait for traits in traits_of_namesakes):
            differing.append(trait[:_LONGEST_TRAIT])
    return f"{name} ({', '.join(differing)})" if differing else name


def own_label(info: RunInfo) -> str:
    """Give a run's label. One that only names a served model's base gets the served file's name."""
    server = info.model.server
    if server is None:
        return info.label
    served = server["model"].rpartition("/")[2]
    is_default_label = info.model.id.rstrip("/").endswith(info.label)
    says_more = served.casefold() not in info.model.id.casefold()
    return f"{info.label} ({served})" if is_default_label and says_more else info.label


def told_apart(names: Sequence[str], folders: Sequence[Path | None]) -> list[str]:
    """Add to equal names as much of their folders' paths as differs."""
    paths = [folder.resolve() if folder else None for folder in folders]
    distinct = list(names)
    for name, places in grouped(range(len(names)), names.__getitem__).items():
        if len(places) == 1:
            continue
        namesakes = [paths[place] for place in places]
        for turn, place in enumerate(places):
            path = paths[place]
            if namesakes.count(path) > 1:  # only the order in which they were named is left
                where = _ORDINALS[turn] if turn < len(_ORDINALS) else f"named {turn + 1}th"
            elif path is None:
                where = "not saved"
            else:
                where = distinct_ending(path, [other for other in namesakes if other])
            distinct[place] = where if where.endswith(f"/{name}") else f"{name} ({where})"
    return distinct


def labels_of(records: Sequence[RunRecord]) -> list[str]:
    """Give each run a label of its own. Namesakes get what differs between them."""
    labels = []
    for record in records:
        info = record.info
        name = own_label(info)
        namesakes = [other.info for other in records if own_label(other.info) == name]
        if info.step is not None and any(other.step != info.step for other in namesakes):
            name = f"{name}, step {info.step}"
        labels.append(qualified(name, info, namesakes))
    return told_apart(labels, [record.folder for record in records])
