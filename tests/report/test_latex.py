import re
import shutil
import subprocess
from pathlib import Path

import pytest
import scripted
from tiny import INPUTS

from zseval.analysis.run.analysis import analyse
from zseval.report.render.exports import EXPORTS, only
from zseval.report.reports import run_report

MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "meta-llama/Llama-3.2-1B-Instruct",
    "deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B",
]
# Each benchmark of the suite `card`, with its first rule. Its examples are MMLU's five.
CARD = {"boolq": "sum", "piqa": "per-char", "siqa": "sum", "hellaswag": "per-char"}
CARD |= {"winogrande": "sum", "arc-easy": "per-char", "arc-challenge": "per-char"}
CARD |= {"obqa": "per-char", "mmlu": "sum"}
# The widest figures of the real suite's table are its counts of items.
CARD_ITEMS = ["3,270", "1,838", "1,954", "10,042", "1,267", "2,376", "1,172", "500", "14,042"]


def card(label, seed):
    changes = {name: {"rules": [rule]} for name, rule in CARD.items()}
    changes["mmlu"]["shots"] = 5
    return scripted.published(
        changes, scripted.noise(seed), as_harness=True, rules="sum", label=label
    )


def study(label, seed):
    changes = {name: {} for name in ("csqa", "copa", "obqa", "piqa", "siqa")}
    return scripted.published(changes, scripted.noise(seed), label=label)


def card_report():
    report = three_models(card)
    report.lead[0].rows[-1][1:] = [*CARD_ITEMS, "36,461"]
    return report


def report_of(*records):
    return run_report(analyse(records))


def three_models(make):
    return report_of(*(make(label, seed) for seed, label in enumerate(MODELS)))


def latex(report):
    return EXPORTS[".tex"](report).decode()


def compiled(source, packages="", layout="onecolumn"):
    """Give pdflatex's log of the tables in a plain article."""
    Path("tables.tex").write_text(source, "utf-8")
    Path("paper.tex").write_text(
        rf"\documentclass[{layout}]{{article}}{packages}"
        rf"\begin{{document}}\input{{tables}}\end{{document}}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stdout[-1500:]
    return Path("paper.log").read_text("latin-1")


REPORTS = {
    "card": card_report,
    "study": lambda: three_models(study),
    "two-models": lambda: report_of(card(MODELS[0], 0), card(MODELS[2], 1)),
    "every-method": lambda: report_of(
        scripted.record("sample:obqa", None, "all", "all", MODELS[0])
    ),
    "wordings": lambda: report_of(
        scripted.record("sample:copa", None, "cloze", "sum", variants=30)
    ),
    "checkpoints": lambda: report_of(
        *(
            scripted.record("sample:copa", label=f"{MODELS[0]}/checkpoint-{n}", step=n)
            for n in (1, 2)
        )
    ),
    "any-text": lambda: report_of(
        scripted.record(
            {"猫_&%" + "W" * 60: INPUTS / "hostile-text.jsonl", "b": scripted.questions(range(30))},
            label=r'=Łódź_[b]50%|$x$ "ą" & <i>\y' + "m" * 70,
        )
    ),
}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
@pytest.mark.parametrize("name", REPORTS)
def test_every_table_fits_a_plain_article(name):
    packages = "" if name == "card" else r"\usepackage{booktabs}"
    log = compiled(latex(REPORTS[name]()), packages)
    assert re.findall(r"Overfull.*|Float too large.*|.*multiply defined.*", log) == []


def test_the_card_is_one_table_and_its_intervals_another():
    report = only(card_report(), "headlines")
    figures, intervals = latex(report).split(r"\begin{table*}")[1:3]
    headings = "BoolQ & PIQA & SIQA & Hella & Wino & ARC-e & ARC-c & OBQA & MMLU & Mean"
    assert f"Model & {headings}" in figures
    assert r"\label{tab:headlines}" in figures
    assert r"acc\_norm on PIQA, HellaSwag" in figures
    assert "acc, 5-shot on MMLU" in figures
    assert "(12 items)" not in figures

    means = [row[-1] for row in report.lead[0].entries[1:4]]
    best = max(means, key=lambda entry: float(entry.text))
    assert rf"& \textbf{{{best.text}}} \\" in figures
    assert not re.search(r"\d to", figures)
    assert r"\label{tab:headlines-intervals}" in intervals
    assert "Mean & " + " & ".join(mean.detail for mean in means) in intervals


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_main_figures_fit_a_paper_of_two_columns():
    source = latex(only(card_report(), "headlines"))
    assert "Overfull" not in compiled(source, layout="twocolumn")
