"""Any object whose `encode` gives ids scores as a plain pass does on those ids."""

import io
from functools import cache
from types import SimpleNamespace

import own_models
import pytest
import scripted
import sentencepiece
import tiktoken
import tiny
import torch
from tokenizers import Tokenizer, processors

import zseval

START, END = 598, 599
QUESTIONS = [
    {"question": "What is cold?", "choices": ["Ice is", "a fire, mostly"], "answer": "A"},
    {"question": "What ends a text?", "choices": ["rain", "a dot"], "answer": "B"},
]


def with_tiktoken():
    ranks = {bytes([byte]): byte for byte in range(256)} | {b" a": 256, b"is": 257, b" is": 258}
    encoding = tiktoken.Encoding(
        "tiny",
        pat_str=r" ?\w+| ?[^\s\w]+|\s+",
        mergeable_ranks=ranks,
        special_tokens={tiny.END: END},
    )
    return encoding, encoding.encode_ordinary, ()


def with_tokenizers():
    """It adds special tokens, and was saved with padding and cutting."""
    plain = tiny.tokenizer().backend_tokenizer
    tokenizer = Tokenizer.from_str(plain.to_str())
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", START), ("</s>", END)]
    )
    tokenizer.enable_padding(length=4)
    tokenizer.enable_truncation(4)
    return tokenizer, lambda text: plain.encode(text).ids, (START,)


def with_a_file():
    tokenizer, ids_of, start = with_tokenizers()
    tokenizer.save("mine.json")
    return "mine.json", ids_of, start


@cache
def trained_pieces():
    items = [item for benchmark in scripted.benchmarks("sample") for _, item in benchmark.items]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join([item.question, *item.options]) for item in items]),
        model_writer=model,
        vocab_size=500,
        model_type="bpe",
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    return model.getvalue()


def with_sentencepiece(**options):
    """It puts a space before every text, which must not come between context and option."""
    plain = sentencepiece.SentencePieceProcessor(model_proto=trained_pieces())
    tokenizer = sentencepiece.SentencePieceProcessor(model_proto=trained_pieces(), **options)
    return tokenizer, plain.encode, (plain.bos_id(),) if options else ()


def with_sentencepiece_and_its_ends():
    return with_sentencepiece(add_bos=True, add_eos=True)


def ascii_ids(text):
    return list(text.encode("ascii"))


def with_only_encode():
    return SimpleNamespace(encode=ascii_ids), ascii_ids, ()


def with_tensors_and_one_token_at_both_ends():
    tokenizer = SimpleNamespace(encode=lambda text: torch.tensor([[END, *ascii_ids(text), END]]))
    return tokenizer, ascii_ids, (END,)


def plain_logprobs(model, run, ids_of, start):
    """Score each request from the ids of its whole text, with none of zseval's code."""
    logprobs = []
    for row in run.scores().to_pylist():
        context = [*start, *ids_of(row["context"])]
        whole = torch.tensor([*start, *ids_of(row["context"] + row["continuation"])])
        assert whole[: len(context)].tolist() == context
        with torch.no_grad():
            each_token = model(whole[None])[0, :-1].log_softmax(-1).gather(1, whole[1:, None])
        logprobs.append(each_token[len(context) - 1 :].sum().item())
    return logprobs


def evaluate(model, **options):
    options = {"benchmarks": QUESTIONS, "formats": "cloze", "rules": "sum", **options}
    return zseval.evaluate(model, progress=False, **options)


@pytest.mark.parametrize(
    "make",
    [
        with_tiktoken,
        with_tokenizers,
        with_a_file,
        with_sentencepiece,
        with_sentencepiece_and_its_ends,
        with_only_encode,
        with_tensors_and_one_token_at_both_ends,
    ],
)
def test_each_kind_gives_the_scores_of_a_plain_pass(make):
    tokenizer, ids_of, start = make()
    model = own_models.built(own_models.NanochatLike)
    for tokenize in ("joint", "separate"):
        run = evaluate(model, tokenizer=tokenizer, tokenize=tokenize)
        assert tiny.logprobs(run) == tiny.close_to(plain_logprobs(model, run, ids_of, start))
    run = evaluate(model, tokenizer=tokenizer, bos_token_id=7)
    assert tiny.logprobs(run) == tiny.close_to(plain_logprobs(model, run, ids_of, (7,)))
    assert (run.info["bos_token_id"], run.info["start_token"]) == (7, True)


def test_tiktoken_reads_a_special_spelling_as_text():
    tokenizer, ids_of, start = with_tiktoken()
    model = own_models.built(own_models.NanochatLike)
    questions = [{"question": f"Is {tiny.END} long?", "choices": ["yes", "no"], "answer": "A"}]
    run = evaluate(model, tokenizer=tokenizer, benchmarks=questions)
    assert tiny.logprobs(run) == tiny.close_to(plain_logprobs(model, run, ids_of, start))


def test_a_stored_model_takes_them_too_and_the_users_object_is_unchanged(model_folder):
    tiny.tokenizer().backend_tokenizer.save("mine.json")
    expected = tiny.logprobs(evaluate(model_folder))
    assert tiny.logprobs(evaluate(model_folder, tokenizer="mine.json", cache=False)) == expected
    tokenizer, _, _ = with_tokenizers()
    evaluate(model_folder, tokenizer=tokenizer)
    assert tokenizer.truncation["max_length"] == tokenizer.padding["length"] == 4


def test_an_unknown_start_token_is_pointed_out_until_the_user_says(caplog):
    model, tokenizer = own_models.built(own_models.NanochatLike), with_only_encode()[0]
    evaluate(model, tokenizer=tokenizer, bos=False)
    evaluate(model, tokenizer=tokenizer, bos_token_id=0)
    assert "bos_token_id=" not in caplog.text
    evaluate(model, tokenizer=tokenizer)
    assert "bos_token_id= in Python" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer": len}, "whose encode"),
        ({"tokenizer": "absent.json"}, "There is no absent.json"),
        ({"tokenizer": SimpleNamespace(encode=str.split)}, "must give token ids"),
        ({"benchmarks": [QUESTIONS[0] | {"question": "Café?"}]}, "cannot encode the text .*Café"),
        ({"bos_token_id": 600}, "only 600.*--bos-token-id"),
        ({"bos": True}, "bos_token_id= in Python"),
        ({"bos_token_id": 1, "bos": False}, "Drop one"),
        ({"chat": True}, "no chat template"),
    ],
)
def test_bad_input_says_what_to_pass(options, message):
    model = own_models.built(own_models.NanochatLike)
    with pytest.raises(zseval.InputError, match=message):
        evaluate(model, **{"tokenizer": with_only_encode()[0], **options})


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        ("config", SimpleNamespace(block_size=24)),
        ("cfg", {"context_length": 24}),
        ("max_seq_len", 24),
    ],
)
def test_a_limit_is_read_from_the_module_or_else_asked_for(attribute, value):
    model = own_models.built(own_models.NanoGptLike, positions=24)
    tokenizer = with_only_encode()[0]
    with pytest.raises(zseval.ZsevalError, match=r"up to \d+ tokens.*IndexError.*max_length="):
        evaluate(model, tokenizer=tokenizer)
    told = evaluate(model, tokenizer=tokenizer, max_length=24)
    setattr(model, attribute, value)
    assert tiny.logprobs(evaluate(model, tokenizer=tokenizer)) == tiny.logprobs(told)


def test_the_length_that_nanochat_trains_on_is_no_limit():
    model = own_models.built(own_models.NanochatLike)
    model.config = SimpleNamespace(sequence_len=8)
    assert evaluate(model, tokenizer=with_only_encode()[0]).info["counts"]["truncated"] == 0
