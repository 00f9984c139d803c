"""A model gets the ids that it was trained on, and only bytes that it scored are counted."""

import json
import math
from pathlib import Path

import own_models
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiny
import torch
import transformers
from hypothesis import given, strategies
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

import zseval
from zseval.models.files.location import locate_tokenizer
from zseval.models.tokenizers.adapters import adapted
from zseval.models.tokenizers.loading import load_tokenizer
from zseval.scoring.encode import token_ids

WRONG = tiny.INPUTS / "wrong"
RUSSIAN = "Паром ждал до полудня, и овцы молчали."
QUIET = {"progress": False, "bos_token_id": 0, "max_length": 16}


def test_smollm2_gets_the_tokens_of_its_own_file():
    crates = WRONG / "crates.txt"
    run = zseval.evaluate("HuggingFaceTB/SmolLM2-135M-Instruct", benchmarks=crates, kind="text")
    assert run.scores()["tokens"].to_pylist() == [19]
    assert run.metrics()["crates/bits_per_byte"] == pytest.approx(2.365, abs=5e-4)
    assert run.info["counts"]["rebuilt_ids"] == 1
    assert "tokenizer.json, which lm-eval does not follow" in run._repr_html_()


def own_tokenizer():
    """It lowers the case and cuts before each "e", as no class of transformers' does."""
    users_tokenizer = Tokenizer.from_str(tiny.tokenizer().backend_tokenizer.to_str())
    users_tokenizer.normalizer = normalizers.Lowercase()
    steps = [pre_tokenizers.Split("e", "isolated"), users_tokenizer.pre_tokenizer]
    users_tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    return users_tokenizer


@pytest.mark.parametrize(("family", "named_class"), [("qwen2", None), ("gpt2", "GPT2Tokenizer")])
def test_a_tokenizer_that_was_saved_beside_a_model_is_not_rebuilt(family, named_class):
    model = tiny.model(family)
    users_tokenizer = own_tokenizer()
    model.save_pretrained("saved")
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=users_tokenizer, eos_token=tiny.END
    )
    wrapped.save_pretrained("saved")
    if named_class:
        path = Path("saved/tokenizer_config.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | {"tokenizer_class": named_class}))

    text = "The Answer is here"
    ids = torch.tensor([0, *users_tokenizer.encode(text).ids])
    with torch.no_grad():
        logprobs = model(ids[None]).logits[0, :-1].log_softmax(-1)
    expected = logprobs.gather(1, ids[1:, None]).sum().item()
    run = zseval.evaluate("saved", benchmarks={"t": [{"text": text}]}, kind="text")
    assert tiny.logprobs(run) == tiny.close_to([expected])


@pytest.mark.parametrize("name", ["openai-community/gpt2", "google/flan-t5-small"])
def test_other_tokenizers_stay_as_transformers_loads_them(name):
    assert not hasattr(load_tokenizer(locate_tokenizer(name), False), "as_rebuilt")


def latin_only(unknown=None):
    letters = "▁abcdefghijklmnopqrstuvwxyz.,"
    vocabulary = {letter: index for index, letter in enumerate(["<unk>", *letters])}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], unk_token=unknown))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    return tokenizer


def scored(tokenizer, rows, kind, **options):
    module = own_models.built(own_models.NanochatLike, **options)
    return zseval.evaluate(module, tokenizer=tokenizer, benchmarks={"b": rows}, kind=kind, **QUIET)


@pytest.mark.parametrize("unknown", [None, "<unk>"])
def test_a_text_that_the_tokenizer_loses_has_no_figure_per_byte(unknown):
    run = scored(latin_only(unknown), [{"text": RUSSIAN}], "text")
    assert list(run.metrics()) == ["b/token_perplexity"]
    assert "ж" in run._repr_html_().partition("in characters such as")[2][:30]


def test_a_text_without_bits_per_byte_cannot_be_checked(zseval):
    scored(latin_only(), [{"text": RUSSIAN * 9}], "text").save("run")
    assert "has no bits per byte there" in zseval("compare", "run", "run", "--check", code=2).err


def test_a_few_lost_characters_leave_the_figure():
    run = scored(latin_only(), [{"text": "ice is cold. " * 200 + "ж"}], "text")
    assert "b/bits_per_byte" in run.metrics()


def test_flan_t5s_tokenizer_loses_chinese():
    fog = (WRONG / "fog.txt").read_text()
    run = scored("google/flan-t5-small", [{"text": fog}], "text", vocabulary=32128)
    assert list(run.metrics()) == ["b/token_perplexity"]


@pytest.mark.parametrize(
    ("kind", "row"),
    [
        ("target", {"context": "ice is", "continuation": "лёд."}),
        (None, {"question": "ice is", "choices": ["лёд.", "warm"], "answer": "A"}),
    ],
)
def test_lost_characters_in_right_answers_leave_no_bits_in_any_output(kind, row, zseval):
    rows = [row | {next(iter(row)): f"ice {'a' * n}"} for n in range(1, 4)]
    for name, tokenizer in (("whole", tiny.tokenizer()), ("lossy", latin_only())):
        scored(tokenizer, rows, kind).save(name)
    assert zseval("report", "lossy", "--json").json["results"][0]["bits_per_byte"] is None
    for order in (["whole", "lossy"], ["lossy", "whole"]):
        measures = zseval("compare", *order, "--json").json["measures"]
        assert "bits_per_byte" not in {record["measure"] for record in measures}
        assert "has no figure per byte or word" in zseval("compare", *order).text


def test_bytes_come_from_decode_only_where_it_gives_the_text_back():
    Path("wikitext").mkdir()
    pq.write_table(pa.table({"text": ["Ice is cold . " * 20]}), "wikitext/test.parquet")
    with_decoder = tiny.tokenizer().backend_tokenizer
    without = Tokenizer.from_str(json.dumps(json.loads(with_decoder.to_str()) | {"decoder": None}))
    module = own_models.built(own_models.NanochatLike)
    right, undecoded = (
        zseval.evaluate(
            module, tokenizer=tokenizer, benchmarks="wikitext-joined", data_dir=".", **QUIET
        ).metrics()
        for tokenizer in (with_decoder, without)
    )
    assert math.isfinite(right["wikitext-joined/bits_per_byte"])
    name = "wikitext-joined/token_perplexity"
    assert undecoded == {name: right[name]}


PARTS = ["Ice is cold. ", "\n\n", "   ", "Answer", "é", "1234", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"]


@pytest.mark.parametrize("make_tokenizer", [tiny.tokenizer, tiny.llama_tokenizer])
def test_a_document_in_pieces_has_the_ids_of_the_whole(make_tokenizer, monkeypatch):
    monkeypatch.setattr(token_ids, "PIECE_CHARACTERS", 100)
    monkeypatch.setattr(token_ids, "_PIECE_OVERLAP_CHARACTERS", 60)
    tokenizer = adapted(make_tokenizer())

    @given(strategies.lists(strategies.sampled_from(PARTS), min_size=40, max_size=200))
    def check(parts):
        text = "".join(parts)
        assert [token_ids.document_ids(tokenizer, text)] == tokenizer.encode([text])

    check()


def test_a_tokenizer_never_holds_a_long_document_whole():
    lengths = []

    class Bytes:
        def encode(self, text):
            lengths.append(len(text))
            return list(text.encode())

    text = "Ice is cold. " * 40_000
    assert bytes(token_ids.document_ids(adapted(Bytes()), text)) == text.encode()
    assert max(lengths) < len(text) / 3
