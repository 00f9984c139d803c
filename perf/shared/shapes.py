"""The models that are timed: real ones, and random weights at the shapes of others."""

import torch
import transformers

from perf.shared.measurements import FLAN, GPT2, SMOL

# Each shape is the model that lends its config and tokenizer, and what differs from it.
SHAPES = {
    "gpt2-small": (GPT2, {"n_layer": 12}),
    "gpt2-xl": (GPT2, {"n_embd": 1600, "n_head": 25, "n_layer": 48}),
    "flan-t5-xl": (
        FLAN,
        {
            "d_model": 2048,
            "d_ff": 5120,
            "num_heads": 32,
            "num_layers": 24,
            "num_decoder_layers": 24,
        },
    ),
    "llama-8b": (
        SMOL,
        {
            "hidden_size": 4096,
            "intermediate_size": 14336,
            "num_hidden_layers": 32,
            "num_attention_heads": 32,
            "num_key_value_heads": 8,
            "head_dim": 128,
            "vocab_size": 128256,
            "tie_word_embeddings": False,
        },
    ),
}

# Today's families, as 12 random layers of SmolLM2's width.
FAMILIES = {
    "smollm3": {},
    "olmo3": {"sliding_window": 128},
    "lfm2": {"full_attn_idxs": [2, 5, 8, 11], "block_auto_adjust_ff_dim": False},
    "qwen3_5_text": {
        "head_dim": 64,
        "linear_key_head_dim": 64,
        "linear_value_head_dim": 64,
        "linear_num_key_heads": 9,
        "linear_num_value_heads": 9,
    },
    "mamba2": {"num_heads": 18, "n_groups": 1},
}
_WIDTH_SETTINGS = (
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
)


def _random_family(name):
    smol_config = transformers.AutoConfig.from_pretrained(SMOL)
    shape = {key: getattr(smol_config, key) for key in _WIDTH_SETTINGS} | FAMILIES[name]
    config = transformers.AutoConfig.for_model(
        name, num_hidden_layers=12, bos_token_id=0, eos_token_id=0, pad_token_id=0, **shape
    )
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config)


def load(name, settings):
    """Give the model and the tokenizer for a Hub id, a shape or a family."""
    dtype = getattr(torch, settings.dtype)
    if name in FAMILIES:
        model = _random_family(name).to(settings.device, dtype)
        return model.eval(), transformers.AutoTokenizer.from_pretrained(SMOL)
    hub_id, shape = SHAPES.get(name, (name, None))
    config = transformers.AutoConfig.from_pretrained(hub_id)
    if config.is_encoder_decoder:
        auto_class = transformers.AutoModelForSeq2SeqLM
    else:
        auto_class = transformers.AutoModelForCausalLM
    if shape:
        config.update(shape)
        torch.manual_seed(0)
        with torch.device(settings.device):
            model = auto_class.from_config(config, dtype=dtype)
    else:
        model = auto_class.from_pretrained(hub_id, dtype=dtype).to(settings.device)
    return model.eval(), transformers.AutoTokenizer.from_pretrained(hub_id)
