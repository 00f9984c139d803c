"""Each benchmark's best prompt, as an ordinary template file."""

import math
from collections import defaultdict
from collections.abc import Sequence

import yaml

from zseval.analysis.run.analysis import Analysis
from zseval.analysis.run.best_method import Best
from zseval.errors import InputError
from zseval.kinds.choice import ChoiceCell
from zseval.report.document import one_line
from zseval.tasks.benchmark import USER_KIND

_KEYS = ("tokenize", "preamble", "question", "option", "context", "domain", "continuation")


def _quoted(text: str) -> str:
    return yaml.safe_dump(text, default_style='"', width=math.inf, allow_unicode=True).strip()


def _lines_of(analysis: Analysis, best: Best) -> list[str]:
    """Give one benchmark's part of the file: a comment on how to use it, then its strings."""
    benchmark = best.cell.benchmark
    (format, rule) = best.cell.method
    template = next(
        template
        for template in analysis.info.plan.templates
        if (template.benchmark, template.format) == (benchmark.name, format)
    )
    if template.context is None:
        raise InputError("lm-eval's logs hold no template to export. Give a run of `zseval run`.")
    flags = f"-r {rule}"
    if benchmark.shots:
        flags += f" --shots {benchmark.shots}"
    if analysis.info.identity.chat:
        flags += " --chat"
    lines = [
        f"# Use {flags}. From {one_line(format)}: {best.cell.accuracy:.1f}% on these items; expect "
        f"about {best.held_out:.0f}% on new ones."
    ]
    for key in _KEYS:
        if (text := getattr(template, key)) is not None:
            lines.append(f"{key}: {_quoted(text)}")
    return lines


def best_template(analyses: Sequence[Analysis]) -> bytes:
    if len(analyses) > 1:
        raise InputError("A best prompt is one model's. Name one run's folder.")
    (analysis,) = analyses
    sections: dict[str, dict[str, list[str]]] = defaultdict(dict)
    choices = [best for best in analysis.best if isinstance(best.cell, ChoiceCell)]
    if not choices:
        raise InputError("Targets and texts are scored as they are, so this run has no prompt.")
    for best in choices:
        benchmark = best.cell.benchmark
        if benchmark.kind == USER_KIND:
            section = "files"
            key = benchmark.name
        else:
            section = "benchmarks"
            key = benchmark.kind
        if key in sections[section]:
            raise InputError(f"Two of this run's benchmarks take {key}'s wording. Run them apart.")
        sections[section][key] = _lines_of(analysis, best)
    lines = [f"# The best prompts of {one_line(analysis.label)}.", "version: 1"]
    for section, entries in sections.items():
        lines.append(f"{section}:")
        for key, entry in entries.items():
            lines += [f"  {_quoted(key)}:", *(f"    {line}" for line in entry)]
    return "\n".join([*lines, ""]).encode()
