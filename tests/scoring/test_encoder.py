import pytest
import scripted
import tiny
from hypothesis import given
from hypothesis import strategies as st

from zseval.errors import InputError
from zseval.models.files.location import locate_tokenizer
from zseval.models.tokenizers.loading import load_tokenizer
from zseval.patches import replaced
from zseval.scoring.encode.encoder import RequestEncoder
from zseval.scoring.encode.token_ids import TokenIds
from zseval.settings import ModelSettings
from zseval.types import Lead, Request, RequestGroup

CHAT = "{{ bos_token }}{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"


def real(name):
    return load_tokenizer(locate_tokenizer(name), False)


def encoder(
    tokenizer, limit=None, seq2seq=False, template=None, system=None, family="any", bos=None
):
    tokenizer.chat_template = template
    model = scripted.model_info(length_limit=limit, is_encoder_decoder=seq2seq, family=family)
    return RequestEncoder(
        tokenizer, model, ModelSettings(chat=template is not None, system=system, bos=bos)
    )


def group(context, *continuations, tokenize="joint"):
    return RequestGroup(tuple(Request(context, text) for text in continuations), tokenize)


def pieces(encoding, context, continuation, tokenize="joint"):
    (request,) = encoding.encode([group(context, continuation, tokenize=tokenize)]).requests
    return [encoding.tokenizer.convert_ids_to_tokens(list(part)) for part in request[:2]]


def texts(encoding, context, continuation):
    return [
        encoding.tokenizer.convert_tokens_to_string(part)
        for part in pieces(encoding, context, continuation)
    ]


def test_joint_moves_the_contexts_last_space_and_separate_keeps_it():
    encoding = encoder(tiny.tokenizer())
    assert pieces(encoding, "Ice is ", "cold") == [["Ice", "Ġis"], ["Ġcold"]]
    assert pieces(encoding, "Ice is ", "cold", "separate")[0] == ["Ice", "Ġis", "Ġ"]
    assert encoding.encode([group("Ice is ", "cold")]).split_at_join == 0


@pytest.mark.parametrize("make", [tiny.tokenizer, tiny.llama_tokenizer])
def test_a_token_that_spans_the_join_is_split_and_counted(make):
    encoding = encoder(make())
    assert len(encoding.tokenizer.tokenize("Answer")) == 1
    assert "".join(pieces(encoding, "Ans", "wer")[1]) == "wer"
    assert encoding.encode([group("Ans", "wer")]).split_at_join == 1


@pytest.mark.parametrize("tokenize", ["joint", "separate"])
def test_sentencepiece_adds_no_space_at_the_join_and_no_end_token(tokenize):
    tokenizer = tiny.llama_tokenizer(add_eos_token=True)
    assert tokenizer.encode("Ice")[-1] == tokenizer.eos_token_id
    assert pieces(encoder(tokenizer), "Ice is", " cold", tokenize) == [
        ["<s>", "▁Ice", "▁is"],
        ["▁cold"],
    ]


@pytest.mark.parametrize("context", ["", " ", "Answer:", "<s>Answer:"])
@pytest.mark.parametrize("template", [None, CHAT])
def test_exactly_one_start_token(context, template):
    context = context.removeprefix("<s>") if template else context
    head, tail = pieces(encoder(tiny.llama_tokenizer(), template=template), context, " cold")
    assert head[0] == "<s>"
    assert (head + tail).count("<s>") == 1


def test_no_start_token_unless_the_tokenizer_adds_one_or_the_context_is_empty():
    assert pieces(encoder(tiny.tokenizer()), "Ice", " is")[0] == ["Ice"]
    assert pieces(encoder(tiny.tokenizer()), "", " is")[0] == [tiny.END]


@pytest.mark.parametrize(("tokenize", "ending"), [("separate", ["</s>"]), ("joint", [])])
def test_an_encoder_decoder_scores_its_end_token_only_under_separate(tokenize, ending):
    encoding = encoder(real("google/flan-t5-small"), seq2seq=True)
    assert pieces(encoding, "Ice is ", "cold", tokenize) == [
        ["▁Ice", "▁is", "</s>"],
        ["▁cold", *ending],
    ]


@pytest.mark.parametrize(
    ("before_reply", "context_end", "continuation"),
    [
        ("<bot>", "<bot>", "cold"),
        ("bot:\n", "bot:\n", "cold"),
        ("[/INST] ", "[/INST]", " cold"),
        ("<bot><channel>final<message>", "<bot><channel>final<message>", "cold"),
    ],
)
def test_an_option_stands_where_the_template_writes_a_reply(
    before_reply, context_end, continuation
):
    template = (
        "{% for m in messages %}{% if m.role == 'assistant' %}" + before_reply + "{% endif %}"
        "{{ m.content }}{% endfor %}{% if add_generation_prompt %}<bot>{% endif %}"
    )
    encoding = encoder(tiny.tokenizer(), template=template, system="Hi. ")
    assert texts(encoding, "Ice is", " cold") == [f"Hi. Ice is{context_end}", continuation]


@pytest.mark.parametrize(
    ("make", "family", "bos", "starts"),
    [
        (tiny.tokenizer, "gemma4_text", None, True),
        (tiny.tokenizer, "gemma2", False, False),
        (tiny.tokenizer, "gpt2", True, True),
        (tiny.llama_tokenizer, "llama", False, False),
        (tiny.llama_tokenizer, "gemma", True, True),
    ],
)
def test_gemma_gets_a_start_token_and_the_flags_overrule(make, family, bos, starts):
    encoding = encoder(make(), family=family, bos=bos)
    start_tokens = [encoding.tokenizer.bos_token] if starts else []
    assert pieces(encoding, "Ice", " is")[0][:-1] == start_tokens
    group = RequestGroup((Request("Ice", " is"),), "joint")
    assert encoding.adds_start_token([group]) == starts


def test_chat_has_thinking_off_and_a_fixed_date():
    template = (
        "{{ strftime_now('%Y-%m-%d') }}{% if enable_thinking is not false %}<think>{% endif %}"
        "{{ messages[0].content }}{{ messages[-1].content }}"
    )
    assert texts(encoder(tiny.tokenizer(), template=template), "Ice", " is")[0] == "2024-07-26Ice"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("<think>\n\n{{ messages[-1].content }}", "thinking block"),
        ("<think>Well, {{ messages[-1].content }}</think>", "thinking block"),
        ("{{ messages[0].content }}", "writes no reply"),
        ("{{ raise_exception('No system') }}", "No system"),
        ("", "no chat template"),
    ],
)
def test_unusable_chat_templates_are_refused(template, message):
    with pytest.raises(InputError, match=message):
        pieces(encoder(tiny.tokenizer(), template=template), "Ice", " is")


def test_truncation_cuts_every_option_alike_and_keeps_the_start_token(caplog):
    options = group("one two three four five Ice is", " cold", " cold cold cold")
    whole, _ = encoder(tiny.llama_tokenizer()).encode([options]).requests
    encoded = encoder(tiny.llama_tokenizer(), limit=6).encode([options])
    short, long = encoded.requests
    assert short.context == long.context == whole.context[:1] + whole.context[-3:]
    assert (len(short.continuation), len(long.continuation), long.input_length) == (1, 3, 6)
    assert encoded.truncated == 2
    assert "2 requests lost the prompt's start, to fit 6 tokens." in caplog.text


@pytest.mark.parametrize(
    ("continuation", "message"), [(" cold" * 7, "has 7 tokens"), ("", "no tokens")]
)
def test_an_option_that_cannot_be_scored_is_an_error(continuation, message):
    with pytest.raises(InputError, match=message):
        pieces(encoder(tiny.tokenizer(), limit=6), "Ice", continuation)


PIECES = ["Ice", " is", " cold", "Answer", ":", " ", "  ", "\n", "\n\n", "12", "é", "雪", "'s", "a"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
TURNS = "{{ bos_token }}{% for m in messages %}[{{ m.role }}]{{ m.content }}\n{% endfor %}"


@pytest.fixture(scope="module")
def tokenizers():
    return {
        "bytes": real("openai-community/gpt2"),
        "pieces": tiny.llama_tokenizer(),
        "unigram": real("google/flan-t5-small"),
        "chat": tiny.tokenizer(),
    }


@pytest.mark.parametrize("name", ["bytes", "pieces", "unigram", "chat"])
@given(
    st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=5),
    st.lists(TEXTS, min_size=2, max_size=4),
)
def test_reused_token_ids_equal_those_of_the_whole_text(name, tokenizers, examples, contexts):
    lead = Lead("Ice is cold. " * 20, tuple(Request(*pair) for pair in examples))
    groups = [group(text, " cold", "a")._replace(lead=lead) for text in contexts]
    kind = {"seq2seq": name == "unigram", "template": TURNS if name == "chat" else None}
    reused = encoder(tokenizers[name], **kind).encode(groups).requests
    with replaced(TokenIds, "_encode_shared_starts_once", lambda *_: None):
        assert encoder(tokenizers[name], **kind).encode(groups).requests == reused


def test_shared_examples_are_encoded_once(monkeypatch):
    lengths, encode = [], TokenIds._encode
    monkeypatch.setattr(
        TokenIds,
        "_encode",
        lambda self, texts: lengths.extend(map(len, texts)) or encode(self, texts),
    )
    lead = Lead("", (Request("Ice is", " cold"),) * 100)
    encoder(tiny.tokenizer()).encode(
        [group(f"{n} is", " cold")._replace(lead=lead) for n in range(9)]
    )
    assert sum(length > 200 for length in lengths) == 1


def test_under_chat_examples_are_earlier_turns():
    encoding = encoder(tiny.tokenizer(), template=TURNS, system="Hi")
    (request,) = encoding.encode(
        [group("B?", " y")._replace(lead=Lead("Quiz. ", (Request("A?", " x"),)))]
    ).requests
    assert (
        encoding.tokenizer.decode(request.context)
        == f"{tiny.END}[system]Hi\n[user]Quiz. A?\n[assistant]x\n[user]B?\n[assistant]"
    )
