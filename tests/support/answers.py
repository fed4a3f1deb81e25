"""What an engine with a small tiny checkpoint answers, held to what transformers does with `folder`."""

import random

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from vllm import SamplingParams

from tests.support.checkpoints import POOLERS, WORDS
from tests.support.engines import assert_matches, generate, reference_model

GREEDY = SamplingParams(temperature=0, max_tokens=3, logprobs=10, ignore_eos=True)


def ids(count):
    return random.Random(count).choices(range(3, WORDS), k=count)


def words(count):
    return " ".join(f"w{token}" for token in ids(count))


def picture(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 255, (height, width, 3), np.uint8))


def prompt(text, images):
    return {"prompt": text} | ({"multi_modal_data": {"image": images}} if images else {})


def check_text(llm, folder, tolerance):
    """A batch across block and chunk edges, then a lone row with a prefix hit."""
    long = [0, *ids(290)]  # token 0 is the padding's id, and a real one too
    results = generate(llm, [ids(1), ids(62), long], logprobs=10)
    results += generate(llm, [long[:200] + ids(7)], logprobs=10)
    assert results[-1].num_cached_tokens == 192
    reference = reference_model(folder)
    for result in results:
        assert_matches(reference, result, tolerance)


def check_images(llm, folder, tolerance):
    processor = hf.AutoProcessor.from_pretrained(folder)
    merged = getattr(processor, "spatial_merge_size", 2) == 2
    size = (190, 180) if merged else (95, 90)  # about 160 tokens
    large, other, small = picture(*size), picture(*size, seed=1), picture(40, 30)
    mark, lead, tail = processor.image_token, words(30), words(100)
    cases = [
        (f"{lead} {mark} {tail}", [large]),
        (f"{lead} {mark} {tail} w7", [large]),  # the hit covers the image
        (f"{lead} {mark} w8", [large]),  # the hit ends inside it, or just after
        (f"{lead} {mark} {tail}", [other]),  # the same tokens, and no hit
        (f"{mark} w9 {mark}", [small, other]),
        (words(4), []),
    ]
    results = [llm.generate(prompt(*case), GREEDY, use_tqdm=False)[0] for case in cases]
    hit = (len(results[2].prompt_token_ids) - 1) // 64 * 64
    assert [result.num_cached_tokens for result in results] == [0, 256, hit, 0, 0, 0]
    reference = reference_model(folder, hf.AutoModelForImageTextToText)
    for (text, images), result in zip(cases, results):
        inputs = processor(text=text, images=images or None, return_tensors="pt")
        assert inputs.pop("input_ids")[0].tolist() == result.prompt_token_ids
        del inputs["attention_mask"]
        assert_matches(reference, result, tolerance, **inputs)


TEXTS = [words(count) for count in (1, 7, 50, 100)]


def check_embeddings(llm, folder, tolerance, family):
    reference = reference_model(folder, hf.AutoModel)
    for result in llm.embed(TEXTS, use_tqdm=False):
        states = reference(torch.tensor([result.prompt_token_ids])).last_hidden_state[0]
        pooled = {"mean_tokens": states.mean(0), "cls_token": states[0], "lasttoken": states[-1]}[POOLERS[family][2]]
        assert result.outputs.embedding == pytest.approx((pooled / pooled.norm()).tolist(), abs=tolerance)


def check_scores(llm, folder, tolerance):
    reference = reference_model(folder, hf.AutoModelForSequenceClassification)
    tokenizer, query = hf.AutoTokenizer.from_pretrained(folder), words(5)
    logits = torch.cat([reference(**tokenizer(query, text, return_tensors="pt")).logits[0] for text in TEXTS])
    scores = [result.outputs.score for result in llm.score(query, TEXTS, use_tqdm=False)]
    assert scores == pytest.approx(logits.sigmoid().tolist(), abs=tolerance)


def check_tags(llm, folder, tolerance):
    reference = reference_model(folder, hf.AutoModelForTokenClassification)
    for result in llm.encode(TEXTS, pooling_task="token_classify", use_tqdm=False):
        expected = reference(torch.tensor([result.prompt_token_ids])).logits[0].softmax(-1)
        torch.testing.assert_close(result.outputs.data, expected, atol=tolerance, rtol=0)
