import sys

import pytest
import tiny
import torch
import transformers

import zseval
from zseval import integrations
from zseval.integrations import ZsevalCallback

KEY = "sample:copa/cloze/sum/gold_probability"


class Reporter(transformers.TrainerCallback):
    """Gets what TensorBoard's and W&B's callbacks get."""

    def __init__(self):
        self.logs = []

    def on_log(self, args, state, control, logs=None, **kwargs):
        self.logs.append(logs)


def test_training_is_bit_identical_and_the_log_holds_the_metrics():
    plain, watched, reporter = tiny.trainer(), tiny.trainer(), Reporter()
    watched.add_callback(ZsevalCallback(watched, benchmarks="sample:copa", limit=4))
    watched.add_callback(reporter)
    for trainer in (plain, watched):
        transformers.set_seed(0)
        trainer.train()
    assert watched.model.config.resid_pdrop > 0
    for ours, theirs in zip(watched.model.parameters(), plain.model.parameters(), strict=True):
        assert torch.equal(ours, theirs)
    logged = {log["step"]: log[KEY] for log in watched.state.log_history if KEY in log}
    assert list(logged) == [2, 4]
    assert [log[KEY] for log in reporter.logs if KEY in log] == list(logged.values())
    final = zseval.evaluate(
        watched.model,
        tokenizer=tiny.tokenizer(),
        benchmarks="sample:copa",
        limit=4,
        formats="cloze",
    )
    assert logged[2] != logged[4] == pytest.approx(final.metrics()[KEY], abs=1e-5)


def test_other_processes_do_nothing():
    trainer = tiny.trainer()
    trainer.state.is_world_process_zero = False
    ZsevalCallback(trainer, benchmarks="sample:copa").on_evaluate(
        trainer.args, trainer.state, trainer.control
    )
    assert trainer.state.log_history == []


def test_a_misspelt_name_fails_before_training():
    with pytest.raises(zseval.ZsevalError, match="Did you mean 'copa'"):
        ZsevalCallback(tiny.trainer(), benchmarks="cpoa")


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "lm_eval", None)
    with pytest.raises(zseval.ZsevalError, match=r"pip install '\.\[lm-eval\]'"):
        integrations.ZsevalLM  # noqa: B018
