"""Labels that tell runs apart."""

from collections.abc import Sequence

from zseval.names import unique_names
from zseval.store.record import RunInfo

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


def labels_of(infos: Sequence[RunInfo]) -> list[str]:
    """Give each run a label of its own. Namesakes get what differs between them, or a number."""
    labels = []
    for info in infos:
        namesakes = [other for other in infos if other.label == info.label]
        name = info.label
        if info.step is not None and any(other.step != info.step for other in namesakes):
            name = f"{name}, step {info.step}"
        labels.append(qualified(name, info, namesakes))
    return unique_names(labels)
