"""Texts and targets, against a plain forward pass and lm-eval's windows."""

import math

import pytest
import tiny
import torch

import zseval
from zseval.errors import InputError
from zseval.models.tokenizers.adapters import adapted
from zseval.scoring.encode.windows import describe_window, fixed_windows, rolling_windows
from zseval.types import TokenRequest

TEXT = "The kettle began to whistle, so she poured the water. Café au lait costs more. " * 3 + "End"


def log_probabilities(model, tokens):
    """Of each token after the first."""
    with torch.no_grad():
        logprobs = model(torch.tensor([tokens[:-1]])).logits[0].log_softmax(-1)
    return logprobs[range(len(tokens) - 1), tokens[1:]]


def on_text(model, tokenizer, **options):
    return zseval.evaluate(
        model, tokenizer=tokenizer, benchmarks={"t": [{"text": TEXT}]}, kind="text", **options
    )


@pytest.mark.parametrize("count", [1, 7, 8, 9, 16, 21])
def test_rolling_windows_are_lm_evals(count):
    utils = pytest.importorskip("lm_eval.utils")
    tokens = list(range(1, count + 1))
    theirs = map(utils.make_disjoint_window, utils.get_rolling_token_windows(tokens, 0, 8, 1))
    assert rolling_windows(tuple(tokens), 0, 8) == [
        TokenRequest(*map(tuple, pair)) for pair in theirs
    ]


def test_fixed_windows_drop_the_rest_and_count_only_what_they_score():
    assert fixed_windows(tuple(range(8)), 3) == [
        TokenRequest((0,), (1, 2)),
        TokenRequest((3,), (4, 5)),
    ]
    for tokenizer in (tiny.tokenizer(), tiny.llama_tokenizer()):
        first, rest = (tokenizer.encode(t, add_special_tokens=False) for t in ("Ice", "Ice is é"))
        (request,) = fixed_windows((first[-1], *rest[len(first) :]), len(rest) - len(first) + 1)
        window = describe_window(request, 8, adapted(tokenizer))
        assert (window.bytes, window.words) == (len(" is é".encode()), 2)


@pytest.mark.parametrize("make_tokenizer", [tiny.tokenizer, tiny.llama_tokenizer])
def test_a_text_equals_a_plain_pass(make_tokenizer):
    model, tokenizer = tiny.model(), make_tokenizer()
    tokens = [tokenizer.bos_token_id, *tokenizer.encode(TEXT, add_special_tokens=False)]
    total = 0.0
    for first in range(1, len(tokens), 32):
        end = min(first + 32, len(tokens))
        total += (
            log_probabilities(model, tokens[max(0, end - 33) : end])[first - end :].sum().item()
        )
    run = on_text(model, tokenizer, max_length=32)
    assert run.metrics() == pytest.approx(
        {
            "t/bits_per_byte": -total / math.log(2) / len(TEXT.encode()),
            "t/word_perplexity": math.exp(-total / len(TEXT.split())),
            "t/token_perplexity": math.exp(-total / (len(tokens) - 1)),
        },
        rel=1e-4,
    )
    assert {result["window"] for result in run.measure_results} == {32}


def test_a_tokenizer_that_only_encodes_gives_the_same_figures():
    model, tokenizer = tiny.model(), tiny.tokenizer()

    class Bare:
        encode = staticmethod(tokenizer.encode)

    bare = on_text(model, Bare(), max_length=32, bos_token_id=tokenizer.bos_token_id)
    assert bare.metrics() == pytest.approx(on_text(model, tokenizer, max_length=32).metrics())


def test_a_target_is_right_where_it_is_the_greedy_continuation():
    model, tokenizer = tiny.model(), tiny.tokenizer()
    rows, scores = [], []
    for context in (f"Ice is cold {number}" for number in range(40)):
        ids = tokenizer.encode(context)
        with torch.no_grad():
            logprobs = model(torch.tensor([ids])).logits[0, -1].log_softmax(-1)
        # The most probable token is right, and the runner-up is wrong.
        for rank, token in enumerate(logprobs.topk(2).indices.tolist()):
            word = tokenizer.decode([token])
            is_one_word = word.startswith(" ") and word[1:].isalpha()
            if is_one_word and tokenizer.encode(context + word) == [*ids, token]:
                rows.append({"context": context, "continuation": word, "id": rank})
                scores.append(logprobs[token].item())
    run = zseval.evaluate(model, tokenizer=tokenizer, benchmarks={"t": rows}, kind="target")
    expected = [row["id"] == 0 for row in rows]
    assert set(expected) == {True, False}
    assert run.items()["correct"].to_pylist() == expected
    assert run.metrics()["t/perplexity"] == pytest.approx(math.exp(-sum(scores) / len(rows)), 1e-4)
    assert (run.results[0]["rule"], run.results[0]["chance"]) == ("greedy", 0)


def test_an_encoder_decoder_is_refused_for_a_text():
    with pytest.raises(InputError, match="encoder-decoder model does not predict a text"):
        on_text(tiny.model("t5"), tiny.tokenizer())


@pytest.mark.parametrize("make_tokenizer", [tiny.tokenizer, tiny.llama_tokenizer])
def test_wikitext_joined_equals_the_loop_of_papers_on_quantisation(make_tokenizer):
    model, tokenizer = tiny.model(), make_tokenizer()
    lines = ["", " = Tea = \n", "", f" {TEXT} \n", ""]
    tiny.write_wikitext(lines)
    tokens = tokenizer.encode("\n\n".join(lines))
    windows = [tokens[32 * index : 32 * (index + 1)] for index in range(len(tokens) // 32)]
    loss = -torch.cat([log_probabilities(model, window) for window in windows]).mean().item()
    run = zseval.evaluate(
        model, tokenizer=tokenizer, benchmarks="wikitext-joined", data_dir=".", max_length=32
    )
    assert run.metrics()["wikitext-joined/token_perplexity"] == pytest.approx(math.exp(loss), 1e-4)


@pytest.mark.parametrize("make_tokenizer", [tiny.tokenizer, tiny.llama_tokenizer])
def test_wikitext_chunks_equals_the_loop_of_llama_perplexity(make_tokenizer):
    model, tokenizer = tiny.model(), make_tokenizer()
    tiny.write_wikitext(["", f" {TEXT} \n"])
    start = tokenizer.encode("")
    tokens = tokenizer.encode(f" \n {TEXT} \n")
    chunks = [tokens[16 * index : 16 * (index + 1)] for index in range(len(tokens) // 16)]
    halves = [log_probabilities(model, start + chunk[len(start) :])[8:] for chunk in chunks]
    options = {"tokenizer": tokenizer, "benchmarks": "wikitext-chunks", "data_dir": "."}
    for limit in (None, 2):
        run = zseval.evaluate(model, **options, max_length=16, limit=limit)
        expected = math.exp(-torch.cat(halves[:limit]).mean().item())
        assert run.metrics()["wikitext-chunks/token_perplexity"] == pytest.approx(expected, 1e-4)
        assert run.measure_results[0]["n"] == len(halves[:limit])


@pytest.mark.parametrize("name", ["wikitext-joined", "wikitext-chunks"])
def test_samples_of_windows_are_nested_and_compared_on_what_they_share(name):
    tiny.write_wikitext()
    options = {"tokenizer": tiny.tokenizer(), "benchmarks": name, "data_dir": ".", "max_length": 16}
    large, small = (zseval.evaluate(tiny.model(), **options, sample=size) for size in (12, 5))
    comparison = zseval.compare(large, small)
    assert comparison.shared_items == {name: 5}
    assert max(abs(change["percent"]) for change in comparison.measures) < 0.001
    assert comparison.measures[-1]["base"] == pytest.approx(
        small.metrics()[f"{name}/bits_per_byte"]
    )

    elsewhere = zseval.evaluate(tiny.model(), **options, sample=5, seed=1)
    assert "samples of windows differ" in repr(zseval.compare(small, elsewhere))


@pytest.mark.parametrize("name", ["wikitext-joined", "wikitext-chunks"])
def test_a_text_shorter_than_one_window_is_refused_by_name(name):
    tiny.write_wikitext(["Tea"])
    options = {"tokenizer": tiny.tokenizer(), "benchmarks": name, "data_dir": ".", "max_length": 32}
    with pytest.raises(InputError, match=f"{name}: A text of . tokens cannot be cut into whole"):
        zseval.evaluate(tiny.model(), **options)


def test_a_run_stops_early_on_a_sample_of_windows(zseval, model_folder):
    tiny.write_wikitext([TEXT] * 2)  # such short windows of it come many times
    asked = ("-b", "wikitext-chunks", "--data-dir", ".", "--max-length", 4, "--kl")
    zseval("run", model_folder, *asked, "--out", "base")
    worse = tiny.save(tiny.model(initializer_range=1.0), "worse")
    command = ("run", worse, "--against", "base", "--stop-early", "--out", "early")
    assert "took 50 of the" in zseval(*command).text
    assert "already in early" in zseval(*command).err
    assert (
        "its windows"
        in zseval("run", model_folder, *asked, "--limit", 3, "--out", "base", code=2).err
    )
