"""The paper's three findings, and what a set of its models' runs says of each.

A model counts by its own test of the effect, on the benchmarks that its family shares.
"""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from zseval.analysis.study.sizes import ModelFamily, SizedModel
from zseval.names import in_words
from zseval.paper.published import model_title
from zseval.stats.verdicts import Verdict

# Flan-T5-Base is in neither group, since the paper's own figures for it are mixed.
_LARGER_FLAN = ("google/flan-t5-large", "google/flan-t5-xl")
_MIDDLE_FLAN = "google/flan-t5-base"


class Support(Enum):
    FULL = "Supported"
    PARTIAL = "Partly supported"
    UNDECIDED = "Neither supported nor contradicted"
    CONTRADICTED = "Contradicted"


class PaperFinding(NamedTuple):
    claim: str
    support: Support
    evidence: str


def _with_verdict(models: Sequence[SizedModel], effect: str, verdict: Verdict) -> list[SizedModel]:
    return [model for model in models if model.effects[effect].test.verdict == verdict]


def _id(model: SizedModel) -> str:
    return model.analysis.info.model.id


def _names(models: Sequence[SizedModel]) -> str:
    return in_words(model_title(_id(model)) for model in models) if models else "no model"


def _who_gains_and_loses(models: Sequence[SizedModel], effect: str) -> str:
    gaining = _with_verdict(models, effect, Verdict.BETTER)
    losing = _with_verdict(models, effect, Verdict.WORSE)
    return f"It significantly helps {_names(gaining)}, and hurts {_names(losing)}."


def _calibration(models: Sequence[SizedModel]) -> PaperFinding:
    t5s = [model for model in models if model.analysis.info.model.is_encoder_decoder]
    gpt2s = [model for model in models if model not in t5s]
    gaining_gpt2s = _with_verdict(gpt2s, "calibration", Verdict.BETTER)
    gaining_t5s = _with_verdict(t5s, "calibration", Verdict.BETTER)
    if _with_verdict(gpt2s, "calibration", Verdict.WORSE):
        support = Support.CONTRADICTED
    elif not gaining_gpt2s:
        support = Support.UNDECIDED
    elif gaining_gpt2s == gpt2s and gaining_t5s != t5s:
        support = Support.FULL
    else:
        support = Support.PARTIAL
    evidence = _who_gains_and_loses(models, "calibration")
    # "Less consistently" may rest on these models alone, so the reader must see them.
    if unmoved := _with_verdict(models, "calibration", Verdict.NOT_SIGNIFICANT):
        evidence += f" It makes no significant difference to {_names(unmoved)}."
    return PaperFinding("calibration helps GPT-2, and T5 less consistently", support, evidence)


def _prompt(models: Sequence[SizedModel]) -> PaperFinding:
    larger = [model for model in models if _id(model) in _LARGER_FLAN]
    others = [model for model in models if _id(model) not in (*_LARGER_FLAN, _MIDDLE_FLAN)]
    gaining_larger = _with_verdict(larger, "prompt", Verdict.BETTER)
    gaining_others = _with_verdict(others, "prompt", Verdict.BETTER)
    if gaining_others or _with_verdict(larger, "prompt", Verdict.WORSE):
        support = Support.CONTRADICTED
    elif not gaining_larger:
        support = Support.UNDECIDED
    elif gaining_larger == larger and others:
        support = Support.FULL
    else:
        support = Support.PARTIAL
    evidence = _who_gains_and_loses(models, "prompt")
    if not larger:
        evidence += " Neither Flan-T5-Large nor Flan-T5-XL was run."
    return PaperFinding(
        "the engineered prompt helps only the larger Flan-T5 models", support, evidence
    )


def _combination(models: Sequence[SizedModel]) -> PaperFinding:
    differences = [model.effects["both-vs-best"].test.difference.value for model in models]
    lower_count = sum(difference < 0 for difference in differences)
    worse = _with_verdict(models, "both-vs-best", Verdict.WORSE)
    better = _with_verdict(models, "both-vs-best", Verdict.BETTER)
    if len(worse) > len(models) / 2:
        support = Support.FULL
    elif len(better) >= len(models) / 2:
        support = Support.CONTRADICTED
    elif worse and lower_count > len(models) / 2:
        support = Support.PARTIAL
    else:
        support = Support.UNDECIDED
    evidence = (
        f"They score lower for {lower_count} of the {len(models)} models. They are significantly "
        f"worse for {_names(worse)}, and better for {_names(better)}."
    )
    return PaperFinding(
        "both together mostly do worse than the better one alone", support, evidence
    )


def findings(families: Sequence[ModelFamily]) -> list[PaperFinding]:
    models = [model for family in families for model in family.models]
    return [_calibration(models), _prompt(models), _combination(models)]
