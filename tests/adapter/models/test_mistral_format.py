"""Mistral's models as published, with tekken.json alone, against mistral-common and transformers."""

import asyncio
import base64
import io

import numpy as np
import pytest
import torch
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from PIL import ExifTags, Image
from transformers import AutoModelForImageTextToText
from vllm import SamplingParams
from vllm.renderers import ChatParams

from tests.support import checkpoints, folders
from tests.support.engines import SMALL, assert_matches, cpu_engine, reference_model

GREEDY = SamplingParams(temperature=0, max_tokens=3, logprobs=2, ignore_eos=True)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return folders.mistral_small(tmp_path_factory.mktemp("mistral-small"))


@pytest.fixture(scope="module")
def llm(published):
    with cpu_engine(published, **SMALL) as engine:
        yield engine


def asking(*parts):
    return [{"role": "user", "content": list(parts)}]


def image(width, height, **options):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (height, width, 3), np.uint8)).save(
        file, "png", **options
    )
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def test_text_chat_and_images(published, llm):
    question = {"type": "text", "text": "What is in it?"}
    contents = ["Hello", [question, image(150, 70)], [image(40, 30), question, image(40, 30)]]
    chats = [[{"role": "system", "content": "Be brief."}, {"role": "user", "content": entry}] for entry in contents]
    text = llm.generate("Once upon a time", GREEDY, use_tqdm=False)[0]
    replies = [llm.chat(chat, GREEDY, use_tqdm=False)[0] for chat in chats]

    model = reference_model(published, AutoModelForImageTextToText)
    tokenizer = MistralTokenizer.from_file(published / "tekken.json")
    assert text.prompt_token_ids == tokenizer.instruct_tokenizer.tokenizer.encode("Once upon a time", True, False)
    assert_matches(model, text)
    for chat, reply in zip(chats, replies):
        encoded = tokenizer.encode_chat_completion(ChatCompletionRequest.from_openai(chat))
        assert reply.prompt_token_ids == encoded.tokens
        pixels = torch.tensor(np.array(encoded.images))
        sizes = torch.tensor([entry.shape[-2:] for entry in pixels])
        assert_matches(model, reply, **({"pixel_values": pixels, "image_sizes": sizes} if encoded.images else {}))


def test_mistral_common_is_given_no_address_to_open(llm, tmp_path):
    Image.new("RGB", (16, 16)).save(tmp_path / "private.png")
    address = (tmp_path / "private.png").as_uri()
    with pytest.raises(Exception, match="allowed-local-media-path"):
        llm.chat(asking({"type": "image_url", "image_url": {"url": address}}), GREEDY, use_tqdm=False)
    # vLLM would check this part's image_url, and mistral-common would open its url.
    with pytest.raises(ValueError, match="type 'image' is not supported"):
        llm.chat(asking(image(16, 16) | {"type": "image", "uuid": "any", "url": address}), GREEDY, use_tqdm=False)


def test_a_photo_that_its_exif_turns_has_the_tokens_of_the_upright_one(llm):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # a quarter turn
    turned, upright = llm.chat([asking(image(80, 30, exif=exif)), asking(image(30, 80))], GREEDY, use_tqdm=False)
    assert turned.prompt_token_ids == upright.prompt_token_ids

    online = llm.renderer.render_messages_async(asking(image(80, 30, exif=exif)), ChatParams())
    assert asyncio.run(online)[1]["prompt_token_ids"] == upright.prompt_token_ids


def test_the_second_copy_of_the_weights_may_be_left_out(published, tmp_path):
    folder = checkpoints.copy(published, tmp_path)
    folders.remove(folder, "consolidated.safetensors", "params.json")
    assert folders.configure(folder).model_config.tokenizer_mode == "mistral"


def test_a_missing_tokenizer_is_named(published, tmp_path):
    folder = checkpoints.copy(published, tmp_path)
    folders.remove(folder, "tekken.json")
    assert "tokenizer.json is missing" in folders.refusal(folder)


def test_a_missing_image_processor_is_named_and_text_still_serves(published, tmp_path):
    folder = checkpoints.copy(published, tmp_path)
    tekken = folder / "tekken.json"
    tekken.write_text(tekken.read_text().replace('"image":', '"unused":'))
    assert "has no settings for images" in folders.refusal(folder)
    assert not folders.configure(folder, language_model_only=True).model_config.supports_multimodal_inputs
