"""PEFT adapters, stored and in memory."""

import peft
import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file

import zseval
from zseval.backends.local.runner import Runner
from zseval.errors import InputError
from zseval.types import TokenRequest

SMALL = {"benchmarks": "sample:copa", "limit": 3}


def scores(model, **settings):
    return tiny.logprobs(zseval.evaluate(model, **{**SMALL, **settings}))


@pytest.fixture
def base(tmp_path):
    folder = tiny.save(tiny.model("llama"), tmp_path / "base")
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


def drop_tensor(path, fragment):
    tensors = load_file(path)
    del tensors[next(name for name in tensors if fragment in name)]
    save_file(tensors, path)


def with_lora(model, **settings):
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, r=2, **settings)
    return peft.get_peft_model(model, config)


def test_an_adapter_scores_as_its_merged_model_and_not_as_its_base(base):
    unadapted = scores("base")
    adapted = with_lora(base)
    adapted.save_pretrained("adapter")
    stored, live = (zseval.evaluate(model, **SMALL) for model in ("adapter", adapted))
    merged = scores(adapted.merge_and_unload())
    assert tiny.logprobs(stored) == tiny.close_to(merged)
    assert tiny.logprobs(live) == tiny.close_to(merged)
    assert merged != pytest.approx(unadapted, abs=0.01)
    assert stored.info["engine"] == live.info["engine"] == "tree"


def test_an_adapters_cache_key_covers_its_base(base, tmp_path):
    with_lora(base).save_pretrained("adapter")
    before = scores("adapter")
    tiny.save(tiny.model("llama", seed=1), tmp_path / "base")
    assert scores("adapter") != pytest.approx(before, abs=0.01)
    (tmp_path / "base").rename(tmp_path / "moved")
    with pytest.raises(InputError, match="Set base_model_name_or_path"):
        scores("adapter")


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"modules_to_save": ["embed_tokens", "lm_head"]},
        {"trainable_token_indices": [600]},
        {"target_modules": ["embed_tokens", "lm_head"]},
    ],
)
def test_an_adapter_with_added_tokens(base, settings):
    tokenizer = tiny.tokenizer()
    assert tokenizer.add_tokens(["Sentence"]) == 1
    base.resize_token_embeddings(len(tokenizer))
    adapted = with_lora(base, **settings)
    adapted.save_pretrained("adapter")
    tokenizer.save_pretrained("adapter")
    assert scores("adapter") == tiny.close_to(
        scores(adapted.merge_and_unload(), tokenizer=tokenizer)
    )


def test_prompt_tuning_is_not_dropped(base):
    unadapted = scores(base)
    adapted = peft.get_peft_model(
        base, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    )
    adapted.save_pretrained("adapter")
    assert scores("adapter") == tiny.close_to(scores(adapted))
    ids = torch.tensor([[5, 6, 7, 8]])
    loss = adapted.eval()(input_ids=ids, labels=ids.where(ids > 6, -100)).loss.item()
    (score,) = tiny.all_scores(Runner(adapted), [TokenRequest((5, 6), (7, 8))])
    assert score.logprob == tiny.close_to(-2 * loss)
    assert scores("adapter") != pytest.approx(unadapted, abs=0.01)


@pytest.mark.filterwarnings("ignore:Found missing adapter keys")
def test_an_adapter_that_lacks_a_tensor_is_refused(base, tmp_path):
    with_lora(base).save_pretrained("adapter")
    drop_tensor(tmp_path / "adapter/adapter_model.safetensors", "lora_B")
    with pytest.raises(InputError, match="lora_B"):
        scores("adapter")


@pytest.mark.parametrize("kind", ["4-bit", "bfloat16"])
def test_a_small_adapter_is_not_rounded_away(kind):
    pytest.importorskip("bitsandbytes")
    load = transformers.AutoModelForCausalLM.from_pretrained
    tiny.save(tiny.model("llama", hidden_size=64, intermediate_size=64), "base")
    dtype = "bfloat16" if kind == "bfloat16" else "float32"
    if kind == "4-bit":
        tiny.save(
            load("base", quantization_config=transformers.BitsAndBytesConfig(load_in_4bit=True)),
            "base4",
        )
    adapted = with_lora(load("base4" if kind == "4-bit" else "base", dtype=dtype), lora_alpha=0.02)
    adapted.save_pretrained("adapter")
    unadapted = scores(adapted.name_or_path, dtype=dtype)
    assert scores("adapter", dtype=dtype) == tiny.close_to(scores(adapted))
    assert scores(adapted) != pytest.approx(unadapted, abs=0.005)


@pytest.mark.filterwarnings("ignore")
def test_trainable_tokens_on_a_tied_head():
    tiny.save(tiny.model("llama", tie_word_embeddings=True), "base")
    model, tokenizer = transformers.AutoModelForCausalLM.from_pretrained("base"), tiny.tokenizer()
    tokenizer.add_tokens(["Sentence"])
    model.resize_token_embeddings(len(tokenizer))
    adapted = with_lora(model, trainable_token_indices=[600])
    adapted.save_pretrained("adapter")
    tokenizer.save_pretrained("adapter")
    reloaded = peft.AutoPeftModelForCausalLM.from_pretrained("adapter")
    assert scores("adapter") == tiny.close_to(scores(reloaded, tokenizer=tokenizer))


def test_prompt_tuning_leaves_room_for_its_virtual_tokens():
    tiny.save(tiny.model(max_position_embeddings=40), "base")
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=5)
    adapted = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained("base"), config)
    adapted.save_pretrained("adapter")
    stored, live = (zseval.evaluate(model, **SMALL) for model in ("adapter", adapted))
    assert stored.info["counts"]["truncated"] == live.info["counts"]["truncated"] > 0


def test_an_adapter_saved_over_another_is_refused(base):
    adapted = with_lora(base)
    adapted.save_pretrained("adapter")
    with torch.no_grad():
        next(weight for name, weight in adapted.named_parameters() if "lora_B" in name).add_(1)
    adapted.save_pretrained("adapter", safe_serialization=False)
    with pytest.raises(InputError, match=r"adapter_model\.safetensors and adapter_model\.bin"):
        scores("adapter")


def test_a_whole_model_saved_beside_an_adapter_is_refused(base):
    with_lora(base).save_pretrained("adapter")
    tiny.save(tiny.model("llama", seed=1), "adapter")
    with pytest.raises(InputError, match="both an adapter and a whole model"):
        scores("adapter")


def test_a_base_that_holds_an_adapter_of_its_own_is_refused(base):
    adapted = with_lora(base)
    adapted.save_pretrained("adapter")
    adapted.save_pretrained("base")
    with pytest.raises(InputError, match="holds an adapter itself"):
        scores("adapter")
