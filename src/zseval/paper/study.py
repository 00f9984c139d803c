"""The paper's four strategies, and the five effects that are tested between them."""

from zseval.analysis.study import Effect, Strategy, Study

STUDY = Study(
    strategies=(
        Strategy("ZS", "plain", "sum", "zero-shot"),
        Strategy("CA", "plain", "pmi", "calibrated"),
        Strategy("PE", "listed", "sum", "prompt-engineered"),
        Strategy("FULL", "listed", "pmi", "both"),
    ),
    effects=(
        Effect(
            name="calibration",
            sums=({"CA": 1, "ZS": -1},),
            title="Calibration: CA - ZS",
            subject="Calibration",
        ),
        Effect(
            name="prompt",
            sums=({"PE": 1, "ZS": -1},),
            title="Prompt: PE - ZS",
            subject="The engineered prompt",
        ),
        Effect(
            name="both",
            sums=({"FULL": 1, "ZS": -1},),
            title="Both: FULL - ZS",
            subject="Using both",
        ),
        Effect(
            name="interaction",
            sums=({"FULL": 1, "PE": -1, "CA": -1, "ZS": 1},),
            title="Interaction: FULL - PE - CA + ZS",
            subject="The joint gain",
            helps="exceeds the two gains' sum",
            hurts="falls short of the two gains' sum",
            topic="Whether the two gains add up",
        ),
        Effect(
            name="both-vs-best",
            sums=({"FULL": 1, "CA": -1}, {"FULL": 1, "PE": -1}),
            title="Both vs best: FULL - max(CA, PE)",
            subject="Using both",
            helps="beats the better one alone",
            hurts="loses to the better one alone",
            topic="Using both against the better one alone",
        ),
    ),
    credit="The four strategies are those of Chenkai Ma, “Prompt Engineering and Calibration for "
    "Zero-Shot Commonsense Reasoning” (arXiv:2304.06962, 2023).",
)
