"""Images give transformers' logprobs, across chunks and prefix hits."""

import threading

import numpy as np
import pytest
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor
from vllm import SamplingParams

from tests.support.engines import (
    SMALL,
    assert_matches,
    card_engine,
    cpu_engine,
    fingerprints,
    reference_model,
    replies,
    tokens,
)

MODELS = {"llava-next": "<image>", "mistral3": "[IMG]", "mistral3-yarn": "[IMG]"}
GREEDY = SamplingParams(temperature=0, max_tokens=3, logprobs=2, ignore_eos=True)


def picture(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 255, (height, width, 3), np.uint8))


def prompt(text, images):
    return {"prompt": text} | ({"multi_modal_data": {"image": images}} if images else {})


def check(llm, folder, mark, tolerance):
    large, other, small = picture(190, 180), picture(190, 180, seed=1), picture(40, 30)
    lead, tail = "word " * 30, " What is in it?" * 20
    cases = [
        (f"{lead}{mark}{tail}", [large]),
        (f"{lead}{mark}{tail} Why?", [large]),  # the hit covers the image
        (f"{lead}{mark}?", [large]),  # the hit ends inside it, or just after
        (f"{lead}{mark}{tail}", [other]),  # the same tokens, and no hit
        (f"{mark} and {mark}", [small, other]),
        ("No image at all", []),
    ]
    results = [llm.generate(prompt(*case), GREEDY, use_tqdm=False)[0] for case in cases]
    hit = (len(results[2].prompt_token_ids) - 1) // 64 * 64
    assert [result.num_cached_tokens for result in results] == [0, 256, hit, 0, 0, 0]
    reference, processor = reference_model(folder, AutoModelForImageTextToText), AutoProcessor.from_pretrained(folder)
    for (text, images), result in zip(cases, results):
        inputs = processor(text=text, images=images or None, return_tensors="pt")
        assert inputs.pop("input_ids")[0].tolist() == result.prompt_token_ids
        del inputs["attention_mask"]
        assert_matches(reference, result, tolerance, **inputs)


@pytest.mark.parametrize("name", MODELS)
def test_on_the_cpu(name, tiny):
    with cpu_engine(tiny(name), **SMALL) as llm:
        check(llm, tiny(name), MODELS[name], 1e-3)


@pytest.mark.parametrize("name", ["llava-next", "mistral3"])
def test_on_the_card(name, tiny, card_log):
    with card_engine(tiny(name), card_log, **SMALL) as llm:
        check(llm, tiny(name), MODELS[name], 0.02)
    assert len(fingerprints(card_log)) == 2


def test_text_goes_on_while_an_image_is_encoded_and_a_failure_ends_one_request(tiny, monkeypatch):
    release = threading.Event()

    def stuck(*_):
        release.wait(60)
        raise RuntimeError("broken tower")

    monkeypatch.setattr("vllm_spyre.device.vision.Tower.encode", stuck)
    with cpu_engine(tiny("llava-next"), **SMALL) as llm:
        engine, finished = llm.llm_engine, {}
        engine.add_request("image", prompt("<image>", [picture(40, 30)]), GREEDY)
        engine.add_request("text", prompt("Hello", []), GREEDY)
        while engine.has_unfinished_requests():
            finished |= {
                result.request_id: result.outputs[0].finish_reason for result in engine.step() if result.finished
            }
            if finished:
                release.set()
        assert list(finished.items()) == [("text", "length"), ("image", "error")]
        assert len(replies(llm, [tokens(5)])[0]) == 4
