"""A server must hold the model that the user named, from the first score to the last."""

import shutil
from pathlib import Path

import peft
import pytest
import tiny
import torch
from stand_ins import SMALL, assert_equals_local, on_scoring, with_both_servers

import zseval
from zseval.backends.servers import backend
from zseval.errors import InputError, ZsevalError
from zseval.scoring.cache import cached_counts


def test_other_weights_behind_the_same_name_get_no_cached_score(server, model_folder):
    def cached():
        return zseval.evaluate(model_folder, **SMALL, server=server.url).info["counts"]["cached"]

    assert (cached(), cached()) == (0, 48)
    server.model = tiny.model(seed=1)
    assert cached() == 0
    server.model = tiny.model()
    assert cached() == 48


def after_checks(server, change):
    """Call `change` on each scoring call that comes after the checks on connecting."""

    def tamper(body, reply):
        if len(body.get("prompt") or body["input_ids"]) > 3:
            return change() or reply
        return reply

    server.tamper = on_scoring(tamper)


@pytest.mark.parametrize("failure", [None, (503, {})], ids=["no call fails", "one call fails"])
def test_weights_that_change_in_mid_run_reach_no_cache(failure, server, model_folder):
    other_model = tiny.model(seed=1)

    def swap_once():
        if server.model is other_model:
            return None
        server.model = other_model
        return failure

    after_checks(server, swap_once)
    with pytest.raises(ZsevalError, match="gives the same text other scores"):
        zseval.evaluate(model_folder, **SMALL, server=server.url)
    assert cached_counts() == []


@with_both_servers
def test_metadata_that_changes_in_mid_run_stops_it(server, model_folder):
    after_checks(server, lambda: setattr(server, "root", "tiny-q8"))
    with pytest.raises(ZsevalError, match="now holds tiny-q8, not tiny"):
        zseval.evaluate(model_folder, **SMALL, server=server.url)
    assert cached_counts() == []


def test_rounds_that_were_checked_before_a_change_stay_cached(server, model_folder, monkeypatch):
    monkeypatch.setattr(backend, "ROUND_SECONDS", 0)
    monkeypatch.setattr(backend, "LONGEST_ROUND_SECONDS", 0)
    first_model = server.model
    models = iter([first_model, tiny.model(seed=1)])
    after_checks(server, lambda: setattr(server, "model", next(models, server.model)))
    with pytest.raises(ZsevalError, match="changed during the run"):
        zseval.evaluate(model_folder, **SMALL, server=server.url)

    server.model = first_model
    after_checks(server, lambda: None)
    run = zseval.evaluate(model_folder, **SMALL, server=server.url)
    assert run.info["counts"]["cached"] == 13  # the first job
    assert_equals_local(run, model_folder)


@pytest.fixture
def adapted(model_folder):
    """A model with a LoRA adapter, which is saved in the folder `adapter`."""
    base = tiny.model()
    base.name_or_path = str(model_folder)
    config = peft.LoraConfig(
        r=2, target_modules=["c_attn"], fan_in_fan_out=True, init_lora_weights=False
    )
    torch.manual_seed(0)
    model = peft.get_peft_model(base, config).eval()
    model.save_pretrained("adapter", save_embedding_layers=False)
    return model


@with_both_servers
@pytest.mark.parametrize("served_name", ["adapter", "another-name"])
def test_an_adapter_is_scored_with_its_parents_limit(served_name, server, adapted, model_folder):
    server.adapters[served_name] = (str(Path("adapter").absolute()), adapted)
    run = zseval.evaluate("adapter", **SMALL, server=server.url)
    assert_equals_local(run, "adapter")
    assert run.info["server"]["model"] == served_name
    assert_equals_local(zseval.evaluate(model_folder, **SMALL, server=server.url), model_folder)

    server.limit = 40
    run = zseval.evaluate("adapter", **SMALL, shots=2, server=server.url)
    assert run.info["counts"]["truncated"] > 0


@with_both_servers
def test_an_adapter_that_the_server_lacks_is_refused(server, adapted):
    with pytest.raises(InputError, match="has tiny, but not the adapter adapter"):
        zseval.evaluate("adapter", **SMALL, server=server.url)
    server.adapters["other"] = ("/on/its/machine/adapter", adapted)
    with pytest.raises(InputError, match="but not the adapter"):
        zseval.evaluate("adapter", **SMALL, server=server.url)


@with_both_servers
def test_a_server_that_loaded_another_model_is_refused(server, model_folder):
    another_checkpoint = shutil.copytree(model_folder, Path("checkpoint-200").absolute())
    for root in (str(another_checkpoint), "someone/tiny-instruct"):
        server.root = root
        with pytest.raises(InputError, match=f"The server holds {root}, not"):
            zseval.evaluate(model_folder, **SMALL, server=server.url)
    for root in (str(model_folder), "someone/tiny", "/on/its/machine/model"):
        server.root = root
        run = zseval.evaluate(model_folder, **SMALL | {"limit": 1}, server=server.url)
        assert run.info["server"]["model"] == "tiny"
