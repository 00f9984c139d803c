import re
from collections import defaultdict
from pathlib import Path

import pytest
import scripted
from tiny import INPUTS

from zseval.analysis.run.analysis import Analysis
from zseval.plans.plan import make_plan
from zseval.settings import TaskSettings
from zseval.store.run_files import write_record


def prompts(benchmark="sample:obqa", **settings):
    plan, found = (
        make_plan(TaskSettings(benchmark, limit=1, **{"rules": "sum", **settings})),
        defaultdict(tuple),
    )
    for row in plan.prompt_rows():
        found[row["format"]] += ((row["context"], row["continuation"]),)
    return found


@pytest.mark.parametrize(
    ("benchmark", "base"),
    [
        ("sample:obqa", "cloze"),
        ("sample:obqa", "letters"),
        ("sample:hellaswag", "letters"),
        ("sample:winogrande", "letters"),
    ],
)
def test_variants_are_distinct_and_a_larger_count_keeps_the_first(benchmark, base):
    many = prompts(benchmark, formats=base, variants=40)
    assert list(many) == [base, *(f"{base}~{n}" for n in range(1, 41))]
    assert len(set(many.values())) == 41
    assert prompts(benchmark, formats=base, variants=10).items() <= many.items()
    assert prompts(benchmark, formats=base, variants=40, seed=1) != many
    item = scripted.benchmarks(benchmark)[0].items[0][1]
    for requests in many.values():
        assert len(set(requests)) == len(item.options)
        assert all(
            text in "".join(map("".join, requests)) for text in (item.question, *item.options)
        )


def test_a_variant_scores_the_mark_that_it_shows():
    options = scripted.benchmarks("sample:obqa")[0].items[0][1].options
    for requests in prompts(formats="letters", variants=30).values():
        for option, (context, symbol) in zip(options, requests, strict=True):
            assert re.search(rf"{symbol.strip()}[.)] {option}", context)


def test_what_has_nothing_to_reword_says_so(zseval):
    assert list(prompts(formats="plain", variants=1)) == ["plain", "cloze", "cloze~1"]
    assert (
        "nothing to reword on sample:hellaswag"
        in zseval("prompts", "-b", "sample:hellaswag", "-f", "cloze", "--variants", 2).err
    )
    assert (
        "Lower --variants" in zseval("prompts", "-b", "sample:obqa", "--variants", 9999, code=2).err
    )


def test_a_folder_of_templates_is_one_family():
    Path("mine").mkdir()
    for name in "abc":
        Path(f"mine/{name}.yaml").write_text(
            f'context: "{name}: {{{{ question }}}}"\ncontinuation: " {{{{ option }}}}"'
        )
    (spread,) = scripted.printed("sample:copa", formats="mine", rules="sum")["prompt_spreads"]
    assert (spread["family"], spread["prompts"], spread["base"]) == ("mine/", 3, None)
    record = scripted.record("sample:copa", formats="mine", rules="sum")
    assert len(Analysis(record, baseline="a:sum").versus_baseline.per_benchmark) == 2


def test_fifty_variants_are_no_longer_to_read_than_five(zseval):
    sizes = []
    for count in (5, 50):
        for seed in (0, 1):
            record = scripted.record(
                "sample:copa", scripted.noise(seed), "cloze", variants=count, label=str(seed)
            )
            write_record(record, Path(f"{count}/{seed}"))
        one, two = zseval("report", f"{count}/0").out, zseval("report", str(count)).out
        page = Path(f"{count}/report.html").read_text("utf-8")
        sizes.append((one.count("\n"), two.count("\n"), page.count("<table"), page.count("<svg")))
    assert all(many <= few + 3 for few, many in zip(*sizes, strict=True))  # texts may wrap
    assert sum(map(int, re.search(r"cloze +(\d+) +(\d+) +(\d+) *\n", two).groups())) == 51
    assert "wording matters" in one.splitlines()[0]
    assert "over 51 wordings" in " ".join(one.split())


def test_an_exported_best_prompt_gives_its_count_again(zseval, model_folder):
    what = (
        "-b",
        "sample:copa",
        "-b",
        "sample:winogrande",
        "-b",
        INPUTS / "clean.csv",
        "-b",
        INPUTS / "ragged.csv",
        "--limit",
        12,
    )
    first = zseval(
        "run",
        model_folder,
        *what,
        "-f",
        "cloze",
        "--variants",
        9,
        "--out",
        "a",
        "--json",
    ).json
    zseval("report", "a", "--export", "best.yaml")
    rules = re.findall(r"# Use -r (\S+)\.", Path("best.yaml").read_text("utf-8"))
    again = zseval("run", model_folder, *what, "-f", "best.yaml", "--no-cache", "--json").json[
        "results"
    ]
    found = {(r["benchmark"], r["rule"]): r for r in again}
    cells = {(r["benchmark"], r["format"], r["rule"]): r for r in first["results"]}
    assert any("~" in best["format"] for best in first["best"])
    for best, rule in zip(first["best"], rules, strict=True):
        ours, theirs = (
            found[best["benchmark"], rule],
            cells[best["benchmark"], best["format"], rule],
        )
        assert (ours["accuracy"], ours["gold_probability"]) == (
            best["accuracy"],
            pytest.approx(theirs["gold_probability"], abs=1e-4),
        )
