"""The tokenizer is given little of a long text, and the tokens are those of the whole."""

import random
from functools import cache
from itertools import product
from unittest import mock

import pytest
from vllm.exceptions import VLLMValidationError
from vllm.renderers import TokenizeParams
from vllm.renderers.hf import HfRenderer
from vllm.tokenizers import get_tokenizer

from tests.support.checkpoints import SMOL, STORY
from tests.support.engines import cpu_engine
from vllm_spyre.adapter import shims
from vllm_spyre.adapter.inputs import tokenizing
from vllm_spyre.core.requests import excerpts

GRANITE, RERANKER = "ibm-granite/granite-4.0-350m", "cross-encoder/ms-marco-MiniLM-L6-v2"
LENGTH = 80_001
rng = random.Random(0)
TEXTS = {
    "prose": " ".join(rng.choices(STORY.split(), k=LENGTH))[:LENGTH],
    "digits": "".join(rng.choices("0123456789", k=LENGTH)),
    "a late run": STORY * 150 + "1234567" * 1500 + " end",
    "no spaces": "".join(rng.choices("灯台守は夜明け前に目を覚ました。🙂", k=LENGTH)),
}


@cache
def renderer(model):
    """Tokenizing needs nothing else of a renderer."""
    shims.apply()
    made = HfRenderer.__new__(HfRenderer)
    made.tokenizer = get_tokenizer(model)
    return made


def tokenize(model, text, **options):
    return renderer(model).tokenize_prompt({"prompt": text}, TokenizeParams(32768, **options))


def given(model):
    kind = type(renderer(model).tokenizer)
    return mock.patch.object(kind, "_encode_plus", autospec=True, side_effect=kind._encode_plus)


def lengths(calls):
    return [len(call.kwargs.get("text") or call.args[1]) for call in calls.call_args_list]


@pytest.mark.parametrize(("model", "name"), list(product([SMOL, GRANITE, RERANKER], TEXTS)))
def test_truncation_gives_the_tokens_and_offsets_of_the_whole_text(model, name, monkeypatch):
    for side in (None, "left"):
        options = {"truncate_prompt_tokens": 300, "truncation_side": side, "return_token_offsets": True}
        monkeypatch.setattr(excerpts, "WHOLE", 2**14)
        found = tokenize(model, TEXTS[name], **options)
        monkeypatch.setattr(excerpts, "WHOLE", 2**30)
        assert found == tokenize(model, TEXTS[name], **options)


@pytest.mark.parametrize("side", [None, "left", "right"])
def test_the_tokenizer_gets_little_of_12_mib(side):
    with given(GRANITE) as calls:
        found = tokenize(GRANITE, STORY * 27_000, truncate_prompt_tokens=50, truncation_side=side)
    assert len(found["prompt_token_ids"]) == 50 and sum(lengths(calls)) < 20_000


def test_a_full_context_is_whole_and_more_is_refused_after_little_work():
    assert len(tokenize(GRANITE, " lighthouse" * 16384)["prompt_token_ids"]) == 32768
    with given(GRANITE) as calls, pytest.raises(VLLMValidationError, match="at least 32769"):
        tokenize(GRANITE, "a1" * 2_000_000)
    assert max(lengths(calls)) < 50_000


def test_a_text_with_next_to_no_tokens_is_refused():
    with pytest.raises(VLLMValidationError, match="1048576 characters"):
        tokenize(RERANKER, " " * 2**22, truncate_prompt_tokens=50)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_pair_is_truncated_as_the_tokenizer_would(side):
    tokenizer, words = get_tokenizer(RERANKER, truncation_side=side), STORY.split()
    for first, second, limit in product([0, 1, 3, 4, 9, 10], [1, 3, 4, 9, 10], [3, 4, 9, 10, 12, 30]):
        pair = {"text": " ".join(words[4:][:first]), "text_pair": " ".join(words[20:][:second])}
        options = pair | {"truncation": True, "max_length": limit}
        assert dict(tokenizing.encode_pair(type(tokenizer).__call__, tokenizer, **options)) == dict(
            tokenizer(**options)
        )


def test_a_reranker_never_asks_the_tokenizer_to_truncate_a_pair():
    """That takes gigabytes for 4,000 words of each."""
    with cpu_engine(RERANKER) as llm, mock.patch.object(excerpts, "pair_lengths", wraps=excerpts.pair_lengths) as ours:
        options = {"tokenization_kwargs": {"truncate_prompt_tokens": 16}, "use_tqdm": False}
        (result,) = llm.score("a " * 200, "b " * 300, **options)
    ours.assert_called_once_with(200, 300, 13)
    assert result.prompt_token_ids == [101, *[1037] * 6, 102, *[1038] * 7, 102]
