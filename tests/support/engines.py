"""Engines for tests, and the reference that they are held to."""

import json
import os
import random
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
import torch
from transformers import AutoModelForCausalLM
from vllm import LLM, SamplingParams

CARD = Path(__file__).parents[1] / "card"
EDGES = (1, 2, 63, 64, 65, 127, 128, 129, 191, 192, 193, 256, 257, 320, 400, 449)  # of blocks and chunks
SMALL = {"max_model_len": 512, "max_num_seqs": 4, "max_num_batched_tokens": 128}


@contextmanager
def cpu_engine(model, env=None, **options):
    """In this process, so that a test can look inside."""
    env = {"VLLM_SPYRE_DYNAMO_BACKEND": "eager", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"} | (env or {})
    with mock.patch.dict(os.environ, env), _engine(model, {"dtype": "float32"} | options) as llm:
        yield llm


@contextmanager
def card_engine(model, log, mode="model", env=None, **options):
    """In a child process, since the card's runtime is imported once in a process. Any fault fails the test."""
    card = {"CARD_LOG": str(log), "CARD_MODE": mode, "CARD_TIME_SCALE": "0"}
    with pytest.MonkeyPatch.context() as patch, mock.patch.dict(os.environ, card | (env or {})):
        patch.syspath_prepend(CARD)
        with _engine(model, options) as llm:
            yield llm
    assert not events(log, "fault")


@contextmanager
def _engine(model, options):
    llm = LLM(str(model), **options)
    try:
        yield llm
    finally:
        llm.llm_engine.engine_core.shutdown()


def events(log, kind):
    return [event for event in map(json.loads, Path(log).read_text().splitlines()) if event["event"] == kind]


def fingerprints(log):
    """In the order of their compilation. Each rank compiles the same."""
    return list(dict.fromkeys(event["fingerprint"] for event in events(log, "compile")))


def tokens(count, seed=0):
    return random.Random(f"{count}/{seed}").choices(range(1000, 30000), k=count)


def generate(llm, prompts, params=None, **options):
    params = params or SamplingParams(**{"temperature": 0, "max_tokens": 4, "ignore_eos": True} | options)
    return llm.generate([{"prompt_token_ids": prompt} for prompt in prompts], params, use_tqdm=False)


def replies(llm, prompts, params=None, **options):
    return [list(result.outputs[0].token_ids) for result in generate(llm, prompts, params, **options)]


def reference_model(model, kind=AutoModelForCausalLM):
    return kind.from_pretrained(model, dtype=torch.float32, attn_implementation="eager").eval().requires_grad_(False)


def assert_matches(reference, result, tolerance=1e-3, **inputs):
    """Each greedy token is the reference's best, to within the tolerance, and each logprob is the reference's."""
    prompt, reply = list(result.prompt_token_ids), result.outputs[0]
    made = list(reply.token_ids)
    kept = len(prompt + made) if result.prompt_logprobs else len(made) + 1
    logits = reference(torch.tensor([prompt + made]), logits_to_keep=kept, use_cache=False, **inputs).logits
    expected = logits[0, :-1].log_softmax(-1)
    reported = [*(result.prompt_logprobs or [None])[1:], *reply.logprobs]
    assert len(reported) == len(expected)
    for row, found in zip(expected, reported):
        assert [entry.logprob for entry in found.values()] == pytest.approx(row[list(found)].tolist(), abs=tolerance)
    for row, token in zip(expected[-len(made) :], made):
        assert token == row.argmax() or (tolerance > 1e-3 and row[token] > row.max() - 2 * tolerance)


def counter(llm, name):
    return sum(metric.value for metric in llm.get_metrics() if metric.name == name)
