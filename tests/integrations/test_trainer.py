import sys
from pathlib import Path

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
        self.logs.append(dict(logs))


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
    reported = [(key, value) for log in reporter.logs for key, value in log.items() if KEY in key]
    assert reported == [(f"eval_{KEY}", value) for value in logged.values()]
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


@pytest.mark.parametrize(("is_fsdp2", "advice"), [(True, "Pass distributed"), (False, "Use FSDP2")])
def test_a_trainer_that_will_shard_is_refused_before_training(is_fsdp2, advice, monkeypatch):
    trainer = tiny.trainer()
    trainer.is_fsdp_enabled = True
    monkeypatch.setattr(type(trainer.accelerator), "is_fsdp2", is_fsdp2)
    with pytest.raises(zseval.InputError, match=advice):
        ZsevalCallback(trainer, benchmarks="sample:copa")


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "lm_eval", None)
    with pytest.raises(zseval.ZsevalError, match=r"pip install '\.\[lm-eval\]'"):
        integrations.ZsevalLM  # noqa: B018


def watched(trainer):
    trainer.add_callback(ZsevalCallback(trainer, benchmarks="sample:copa", limit=4))
    return trainer


@pytest.mark.parametrize("greater_is_better", [True, False])
def test_the_best_checkpoint_is_picked_by_one_of_our_metrics(greater_is_better):
    trainer = watched(
        tiny.trainer(
            load_best_model_at_end=True,
            metric_for_best_model=KEY,
            greater_is_better=greater_is_better,
        )
    )
    trainer.train()
    logged = {log["step"]: log[f"eval_{KEY}"] for log in trainer.state.log_history if KEY in log}
    step = (max if greater_is_better else min)(logged, key=logged.get)
    assert trainer.state.best_model_checkpoint.endswith(f"checkpoint-{step}")
    assert trainer.evaluate()[f"eval_{KEY}"] == pytest.approx(logged[step], abs=1e-6)


def test_every_rank_gets_the_metrics(monkeypatch):
    monkeypatch.setattr("zseval.integrations.trainer.broadcast_object_list", lambda _: [{KEY: 0.5}])
    trainer, metrics = tiny.trainer(), {}
    trainer.state.is_world_process_zero = False
    ZsevalCallback(trainer, benchmarks="sample:copa").on_evaluate(
        trainer.args, trainer.state, trainer.control, metrics
    )
    assert metrics == {f"eval_{KEY}": 0.5}


def test_half_precision_with_float32_norms_is_scored_under_autocast():
    model = tiny.model("llama").bfloat16()
    for module in model.modules():
        if "Norm" in type(module).__name__:
            module.float()
    exact = zseval.evaluate(
        tiny.model("llama"),
        tokenizer=tiny.tokenizer(),
        benchmarks="sample:copa",
        limit=4,
        formats="cloze",
    )
    key = "sample:copa/cloze/sum/bits_per_byte"
    assert watched(tiny.trainer(model, bf16=True)).evaluate()[f"eval_{key}"] == pytest.approx(
        exact.metrics()[key], rel=0.02
    )


def test_three_evaluation_sets_are_scored_once_and_none_gets_a_warning(caplog):
    trainer = watched(tiny.trainer())
    trainer.eval_dataset = dict.fromkeys("abc", trainer.eval_dataset)
    trainer.train()
    assert [log["step"] for log in trainer.state.log_history if KEY in log] == [2, 4]
    assert f"eval_{KEY}" in trainer.evaluate()
    assert "eval_strategy" not in caplog.text
    watched(tiny.trainer(eval_strategy="no")).train()
    assert "Set eval_strategy" in caplog.text


@pytest.mark.parametrize("ours_is_first", [True, False])
def test_early_stopping_on_one_of_our_metrics_works_in_either_order(ours_is_first):
    # No gain reaches the threshold, so the second evaluation, at step 4, ends the training.
    stopping = transformers.EarlyStoppingCallback(early_stopping_threshold=1)
    trainer = tiny.trainer(
        callbacks=None if ours_is_first else [stopping],
        max_steps=8,
        load_best_model_at_end=True,
        metric_for_best_model=KEY,
    )
    watched(trainer)
    if ours_is_first:
        trainer.add_callback(stopping)
    trainer.train()
    assert trainer.state.global_step == 4


def test_out_gets_each_steps_run_with_its_loss_and_not_the_best_model_again(monkeypatch):
    best_is_earlier = {"load_best_model_at_end": True, "greater_is_better": True}
    trainer = tiny.trainer(save_strategy="steps", metric_for_best_model="loss", **best_is_earlier)
    trainer.add_callback(ZsevalCallback(trainer, benchmarks="sample:copa", limit=2, out="curve"))
    trainer.train()
    assert "eval_sample:copa/cloze/sum/accuracy" in trainer.evaluate()
    assert sorted(path.name for path in Path("curve").glob("step-*")) == ["step-2", "step-4"]
    logged = next(entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry)
    assert zseval.load_run("curve/step-2").metrics()["losses/validation"] == logged


def test_kl_needs_a_base_that_outlasts_a_resume():
    with pytest.raises(zseval.InputError, match="Pass against= or out="):
        ZsevalCallback(tiny.trainer(), **tiny.WITH_KL)
