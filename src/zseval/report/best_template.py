"""Each benchmark's best prompt, as an ordinary template file."""

import math
from collections import defaultdict
from collections.abc import Sequence

import yaml

from zseval.analysis.records import Best, grouped
from zseval.analysis.summary import Analysis
from zseval.errors import InputError
from zseval.report.document import one_line
from zseval.tasks.benchmark import USER_KIND
from zseval.types import Record

_KEYS = ("tokenize", "preamble", "question", "option", "context", "domain", "continuation")


def _quoted(text: str) -> str:
    return yaml.safe_dump(text, default_style='"', width=math.inf, allow_unicode=True).strip()


def _entry(analysis: Analysis, best: Best) -> list[str]:
    key = (best["benchmark"], best["format"])
    template: Record = grouped(analysis.info["templates"], "benchmark", "format")[key][0]
    if "context" not in template:
        raise InputError("lm-eval's logs hold no template to export. Give a run of `zseval run`.")
    benchmark = next(b for b in analysis.info["benchmarks"] if b["name"] == best["benchmark"])
    flags = f"-r {best['rule']}" + f" --shots {benchmark['shots']}" * bool(benchmark["shots"])
    flags += " --chat" * bool(analysis.info["chat"])
    figures = "{format}: {accuracy:.1f}% on these items, {held_out:.1f}% held out".format_map(best)
    strings = {name: template[name] for name in _KEYS if name in template}
    lines = [f"{name}: {_quoted(text)}" for name, text in strings.items()]
    return [f"# Use {flags}. From {figures}.", *lines]


def best_template(analyses: Sequence[Analysis]) -> bytes:
    if len(analyses) > 1:
        raise InputError("A best prompt is one model's. Name one run's folder.")
    (analysis,) = analyses
    kinds = {benchmark["name"]: benchmark["kind"] for benchmark in analysis.info["benchmarks"]}
    sections: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for best in analysis.best:
        name, kind = best["benchmark"], kinds[best["benchmark"]]
        section, key = ("files", name) if kind == USER_KIND else ("benchmarks", kind)
        if key in sections[section]:
            raise InputError(f"Two of this run's benchmarks take {key}'s wording. Run them apart.")
        sections[section][key] = _entry(analysis, best)
    lines = [f"# The best prompts of {one_line(analysis.label)}.", "version: 1"]
    for section, entries in sections.items():
        lines.append(f"{section}:")
        for key, own in entries.items():
            lines += [f"  {_quoted(key)}:", *(f"    {line}" for line in own)]
    return "\n".join([*lines, ""]).encode()
