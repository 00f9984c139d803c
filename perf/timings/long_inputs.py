"""Score one window of 8,192 tokens and one of 32,768, and give the peak memory and the score's gap.

The models are small and random. Each figure comes from a process of its own, and memory is counted
above what that process held after it had scored a short text.
"""

import argparse
import logging
import statistics

import psutil
import torch
import transformers

import zseval
from perf.shared.measurements import (
    hardware,
    in_new_process,
    peak_gigabytes,
    print_row,
    print_table,
)
from zseval.backends.local.paths.plain import plain_score
from zseval.types import TokenRequest

VOCABULARY = 8192  # a plain pass's logits must still fit in memory
START_TOKEN = 0
FIRST_CHARACTER = 0x4E00  # a long stretch of letters starts here
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "initializer_range": 0.2,  # large weights let a wrong mask or position move the score
}
MODELS = {
    "llama": ("llama", {}),
    "sliding-window": ("mistral", {"sliding_window": 1024}),
    "hybrid": (
        "qwen3_5_text",
        {
            "layer_types": ["linear_attention", "full_attention"],
            "linear_key_head_dim": 32,
            "linear_value_head_dim": 32,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 2,
        },
    ),
    "subclass": ("llama", {}),
}
# transformers gives this model a mask of every pair of tokens, which takes 5 GB at 32,768.
WITHOUT_PLAIN_PASS = ("sliding-window",)


class OwnLlama(transformers.LlamaForCausalLM):
    """A class that zseval does not know, and so must fold."""


class CharacterTokenizer:
    """Gives a token for each character, so that a text can spell any tokens."""

    def encode(self, text):
        return [(ord(character) - FIRST_CHARACTER) % VOCABULARY for character in text]


def random_model(name, limit):
    model_type, settings = MODELS[name]
    config = transformers.AutoConfig.for_model(
        model_type, max_position_embeddings=limit, **SHAPE, **settings
    )
    torch.manual_seed(0)
    if name == "subclass":
        return OwnLlama(config).eval()
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def random_tokens(count):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(1, VOCABULARY, (count,), generator=generator).tolist()


def score_text(model, length):
    text = "".join(chr(FIRST_CHARACTER + token) for token in random_tokens(length))
    return zseval.evaluate(
        model,
        tokenizer=CharacterTokenizer(),
        bos_token_id=START_TOKEN,
        benchmarks=[{"text": text}],
        kind="text",
        progress=False,
    )


def measure(name, length, limit):
    """Give one window's path and score, and the megabytes that scoring it took."""
    logging.disable(logging.WARNING)
    model = random_model(name, limit)
    score_text(model, 16)
    loaded_bytes = psutil.Process().memory_info().rss
    record = score_text(model, length)._analysis.record
    megabytes = 1000 * peak_gigabytes() - loaded_bytes / 1e6
    (score,) = record.windows["logprob"].to_pylist()
    path = record.info.engine
    return path, score, megabytes


def median_of_three(name, length, limit):
    """Measure thrice, since the memory that the allocator keeps differs from process to process."""
    results = [in_new_process(measure, name, length, limit) for _ in range(3)]
    path, score, _ = results[0]
    return path, score, statistics.median(megabytes for _, _, megabytes in results)


def score_plainly(name, length):
    request = TokenRequest((START_TOKEN,), tuple(random_tokens(length)))
    with torch.no_grad():
        return plain_score(random_model(name, length), request).logprob


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--length", type=int, default=32_768, help="the models' limit")
    arguments = parser.parse_args()
    long = arguments.length
    short = long // 4

    print(hardware("cpu"))
    print_table(["Model", "Path", f"MB at {short:,}", f"MB at {long:,}", "Ratio", "Score", "Gap"])
    for name in arguments.models:
        _, _, short_megabytes = median_of_three(name, short, long)
        path, score, long_megabytes = median_of_three(name, long, long)
        gap = "not run"
        if name not in WITHOUT_PLAIN_PASS:
            gap = f"{abs(score - in_new_process(score_plainly, name, long)):.1e}"
        memory = [f"{short_megabytes:.0f}", f"{long_megabytes:.0f}"]
        ratio = f"{long_megabytes / short_megabytes:.1f}"
        print_row([name, path, *memory, ratio, f"{score:,.2f}", gap])


if __name__ == "__main__":
    main()
