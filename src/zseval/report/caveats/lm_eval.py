"""What a reader must know before setting the figures of lm-eval's tasks beside lm-eval's own."""

from collections.abc import Iterator

from zseval.analysis.run.analysis import Analysis
from zseval.names import counted, in_words
from zseval.report.phrases import listed
from zseval.scoring.encode.lm_eval_tokens import UnlikeLmEval
from zseval.store.record import RunInfo
from zseval.types import HARNESS


def lm_eval_caveats(info: RunInfo) -> Iterator[str]:
    for benchmark in info.plan.benchmarks:
        task = benchmark.lm_eval
        if task is None:
            continue
        title = benchmark.title
        if task.left_out:
            verb = "is" if len(task.left_out) == 1 else "are"
            yield (
                f"{title} also has {listed(task.left_out)}, which cannot be rebuilt from the "
                f"items' values and {verb} left out."
            )
        if task.skipped:
            yield f"{title} is without {listed(task.skipped)}, which zseval cannot score."
        if not task.weight_by_size:
            yield f"Each subtask of {title} weighs the same, whatever its number of items."


def deliberate_differences(analysis: Analysis) -> Iterator[str]:
    info = analysis.info
    if not any(template.format == HARNESS for template in info.plan.templates):
        return
    counts = info.counts.unlike_lm_eval or UnlikeLmEval()
    differences = {
        "an option is encoded apart because a token spans its join with the prompt": (
            counts.split_at_join
        ),
        "an overlong prompt is cut alike for all of its options": counts.truncated,
        "the start or end tokens are not lm-eval's": counts.start_token,
        "lm-eval would cut an input that the model takes whole": counts.cut_by_lm_eval,
        "the tokens are those of the model's tokenizer.json, which lm-eval does not follow": (
            info.counts.rebuilt_ids
        ),
    }
    clauses = [
        f"in {counted(count, 'request')} {difference}"
        for difference, count in differences.items()
        if count > 0
    ]
    if clauses:
        yield f"The figures of {analysis.label} may differ from lm-eval's: {in_words(clauses)}."
