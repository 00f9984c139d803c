"""What tells runs apart."""

from collections.abc import Sequence

from zseval.names import unique_names
from zseval.types import Record


def _settings(info: Record) -> dict[str, str]:
    """Each setting that moves scores, by the name that a user knows, as words for a label."""
    system = info["chat"]["system"] if info["chat"] else None
    chat = f"system {system!r}" if system else "chat" if info["chat"] else "no chat"
    return {
        "dtype": info["dtype"],
        "--chat or --system": chat,
        "--bos or --no-bos": {None: "usual start", True: "bos", False: "no bos"}[info["bos"]],
        "--as-published": "as published" if info["replay"] else "masked",
    }


def differing_settings(first: Record, second: Record) -> list[str]:
    ours, theirs = _settings(first), _settings(second)
    return [name for name in ours if ours[name] != theirs[name]]


def _traits(info: Record) -> list[str]:
    shots = sorted({benchmark["shots"] for benchmark in info["benchmarks"]})
    settings = _settings(info) | ({"dtype": info["server"]["model"]} if info["server"] else {})
    return [
        *settings.values(),
        f"{'/'.join(map(str, shots))}-shot",
        (info["model"]["revision"] or "")[:7],
        "" if info["server"] else info["device"],
    ]


def labels_of(infos: Sequence[Record]) -> list[str]:
    """Runs of one label get what differs between them, or else a number."""
    labels = []
    for info in infos:
        alike = [_traits(other) for other in infos if other["label"] == info["label"]]
        own = [
            word[:40]
            for word, *all_ in zip(_traits(info), *alike, strict=True)
            if word and len(set(all_)) > 1
        ]
        labels.append(f"{info['label']} ({', '.join(own)})" if own else info["label"])
    return unique_names(labels)
