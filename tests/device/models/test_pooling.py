"""Embeddings and scores equal the reference, with no flags."""

import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from tests.support.engines import card_engine, cpu_engine, events, reference_model

MINILM, MARCO = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
POOLING = {MINILM: "mean", "roberta": "first", "xlm-roberta": "mean", "qwen3-embedder": "last"}
TEXTS = ["Hi", "Paris is the capital of France.", "Cats sleep a lot. " * 8, "The river is long and wide. " * 12]
SHAPES = {"VLLM_SPYRE_WARMUP_PROMPT_LENS": "64,128", "VLLM_SPYRE_WARMUP_BATCH_SIZES": "4,2"}


@pytest.fixture(params=["cpu", "card"])
def engine(request, card_log):
    """(what starts an engine, the tolerance)"""
    if request.param == "cpu":
        yield cpu_engine, 1e-4
    else:
        yield lambda model: card_engine(model, card_log, env=SHAPES), 5e-3
        assert len(events(card_log, "compile")) == 2


@pytest.mark.parametrize("name", POOLING)
def test_embeddings(name, engine, tiny):
    model, (start, tolerance) = name if "/" in name else tiny(name), engine
    with start(model) as llm:
        assert llm.collective_rpc("probe_forward") == [None]
        results = llm.embed(TEXTS, use_tqdm=False)
    reference = reference_model(model, AutoModel)
    for result in results:
        states = reference(torch.tensor([result.prompt_token_ids])).last_hidden_state[0]
        pooled = {"mean": states.mean(0), "first": states[0], "last": states[-1]}[POOLING[name]]
        assert result.outputs.embedding == pytest.approx((pooled / pooled.norm()).tolist(), abs=tolerance)


@pytest.mark.parametrize("name", [MARCO, "xlm-reranker"])
def test_scores(name, engine, tiny):
    model, (start, tolerance) = name if "/" in name else tiny(name), engine
    query = "What is the capital of France?"
    with start(model) as llm:
        scores = [result.outputs.score for result in llm.score(query, TEXTS, use_tqdm=False)]
    reference = reference_model(model, AutoModelForSequenceClassification)
    tokenizer = AutoTokenizer.from_pretrained(model)
    logits = torch.cat([reference(**tokenizer(query, text, return_tensors="pt")).logits[0] for text in TEXTS])
    # ms-marco's config asks for no activation.
    assert scores == pytest.approx((logits if name == MARCO else logits.sigmoid()).tolist(), abs=tolerance)


def test_an_input_past_the_longest_shape_is_refused_with_the_limit(tiny):
    with cpu_engine(tiny("roberta"), env={"VLLM_SPYRE_WARMUP_PROMPT_LENS": "64"}) as llm:
        assert len(llm.embed({"prompt_token_ids": [5] * 64}, use_tqdm=False)) == 1
        with pytest.raises(Exception, match="64 tokens"):
            llm.embed({"prompt_token_ids": [5] * 65}, use_tqdm=False)
