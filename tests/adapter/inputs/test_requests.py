"""No request holds what others need: room for bodies, the event loop, a place in the batch, or the vision tower."""

import asyncio
from types import SimpleNamespace
from unittest import mock

import pytest
from PIL import Image
from transformers import AutoTokenizer
from vllm import SamplingParams
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.exceptions import VLLMValidationError
from vllm.renderers import TokenizeParams
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams
from vllm.usage.usage_lib import is_usage_stats_enabled
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.request import Request, RequestStatus

from tests.support import checkpoints
from tests.support.engines import SMALL, cpu_engine, replies, tokens
from vllm_spyre.adapter.engine import images
from vllm_spyre.adapter.inputs import allowance
from vllm_spyre.adapter.server import intake
from vllm_spyre.adapter.shims import requests
from vllm_spyre.adapter.startup.config import NO_DOMAIN
from vllm_spyre.core.config.settings import Settings
from vllm_spyre.device.models.vision import Tower

MIB = 2**20
GREEDY = {"temperature": 0, "max_tokens": 4, "ignore_eos": True}


def door(**settings):
    return intake.Intake(intake.error_reply(intake.HTTPStatus.OK, "served"), None, Settings(**settings))


async def upload(app, size, stalls=False):
    messages, sent = asyncio.Queue(), []
    messages.put_nowait({"type": "http.request", "body": b" " * size, "more_body": stalls})
    await app({"type": "http", "headers": []}, messages.get, mock.AsyncMock(side_effect=sent.append))
    return sent[0]["status"]


def test_stalled_uploads_hold_four_bodies_at_most_and_lock_nobody_out():
    async def storm(app):
        stalled = [asyncio.create_task(upload(app, MIB, stalls=True)) for _ in range(91)]
        assert await asyncio.gather(*stalled[:87]) == [503] * 87
        assert not any(task.done() for task in stalled[87:])
        assert [await upload(app, 100), await upload(app, MIB), await stalled[87]] == [200, 200, 503]

    asyncio.run(storm(door(max_body_mb=1)))


def test_a_request_has_2048_prompts_at_most():
    CompletionRequest(prompt=["a"] * 2048)
    with pytest.raises(VLLMValidationError, match="2048"):
        CompletionRequest(prompt=["a"] * 2049)


def test_a_body_that_never_ends_gets_408():
    assert asyncio.run(upload(door(body_seconds=0), 10, stalls=True)) == 408


@pytest.mark.parametrize(
    ("prompt", "options", "max_tokens"),
    [
        (32767, {"prompt_logprobs": 1, "logprobs": 1, "max_tokens": 1}, 1),
        (10, {"logprobs": 20, "max_tokens": 32758}, 45000 // 21),
        (10, {"logprobs": 20, "max_tokens": 17000, "output_kind": RequestOutputKind.DELTA}, 17000),
        (10, {"logprobs": 20, "max_tokens": 20000}, None),
        (4000, {"prompt_logprobs": 20, "max_tokens": 28768}, None),
    ],
)
def test_a_replys_logprobs_are_bounded(prompt, options, max_tokens):
    params, own = SamplingParams(**options), allowance.Allowance(Settings().max_reply_logprobs)
    if max_tokens is None:
        with pytest.raises(VLLMValidationError, match="MAX_REPLY_LOGPROBS"):
            own.fit_logprobs(params, prompt, 32768)
    else:
        own.fit_logprobs(params, prompt, 32768)
        assert params.max_tokens == max_tokens


@pytest.fixture(scope="module")
def llm(tiny):
    with cpu_engine(tiny("llama"), **SMALL | {"max_num_seqs": 1, "num_gpu_blocks_override": 9}) as engine:
        yield engine


def test_tokenizing_stops_once_a_request_has_too_many_tokens(llm):
    async def render():
        own = allowance.Allowance(1, choices=128)
        allowance.current.set(own)
        with pytest.raises(VLLMValidationError, match="2097152"):
            await llm.renderer.tokenize_prompts_async([{"prompt": " a" * 500}] * 100, TokenizeParams(512))
        with pytest.raises(VLLMValidationError, match="2097152"):
            llm.renderer._executor.submit(int).result()

    requests.count_a_request_as_one()
    asyncio.run(render())


def test_others_get_a_turn_between_the_prompts_of_a_request():
    async def race():
        allowance.current.set(allowance.Allowance(1, sequences=10))
        batch = asyncio.gather(*(AsyncLLM.add_request(None) for _ in range(10)))
        seen = set()
        while not batch.done():
            seen.add(upstream.await_count)
            await asyncio.sleep(0)
        return seen

    with mock.patch.object(AsyncLLM, "add_request", mock.AsyncMock()) as upstream:
        requests.share_the_event_loop()
        assert asyncio.run(race()) >= set(range(10))


def test_an_idle_streaming_input_holds_nothing_and_goes_on_where_it_was(llm):
    core = llm.llm_engine.engine_core.engine_core

    def feed(prompt):
        params = SamplingParams(**GREEDY)
        core.add_request(Request("idle", prompt, params, None, block_hasher=core.request_block_hasher, resumable=True))
        made = []
        while core.scheduler.has_unfinished_requests():
            for batch in core.step()[0].values():
                made += (token for output in batch.outputs for token in output.new_token_ids)
        return made

    first = feed(tokens(200))
    assert core.scheduler.requests["idle"].status == RequestStatus.WAITING_FOR_STREAMING_REQ
    assert core.scheduler.kv_cache_manager.usage == 0
    assert replies(llm, [tokens(200)]) == [first]
    second = feed(tokens(70))
    core.abort_requests(["idle"])
    assert replies(llm, [tokens(200) + first[:-1] + tokens(70)]) == [second]  # vLLM drops the last sampled token


@pytest.mark.parametrize("option", [{"prompt_logprobs": 1}, {"structured_outputs": StructuredOutputsParams(regex="a")}])
def test_streaming_input_refuses_what_it_could_not_continue(llm, option):
    with pytest.raises(VLLMValidationError, match=next(iter(option))):
        AsyncLLM._validate_streaming_input_sampling_params(SamplingParams(**option))


@pytest.fixture(scope="module")
def vision(tiny, tmp_path_factory):
    """Its tokenizer has a token that the model lacks."""
    folder = checkpoints.copy(tiny("llava-next"), tmp_path_factory.mktemp("extra"))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens([f"<extra{number}>" for number in range(300)])
    tokenizer.save_pretrained(folder)
    with cpu_engine(folder, enable_prefix_caching=False, **SMALL) as engine:
        yield engine


def test_an_image_is_encoded_once_while_it_is_in_the_cache(vision):
    def ask(*colours, n=1):
        prompts = [{"prompt": "<image>", "multi_modal_data": {"image": Image.new("RGB", (40, 30), c)}} for c in colours]
        results = vision.generate(prompts, SamplingParams(n=n, max_tokens=1, logprobs=1, top_k=1), use_tqdm=False)
        return [output.cumulative_logprob for result in results for output in result.outputs]

    with mock.patch.object(Tower, "encode", autospec=True, side_effect=Tower.encode) as encode:
        red, blue, again = ask("red", "blue", "red")
        assert ask("red", n=3) == pytest.approx([red] * 3) and again == pytest.approx(red) != blue
        assert encode.call_count == 2

        cache = vision.llm_engine.engine_core.engine_core.scheduler.images._cache
        cache["filler"] = SimpleNamespace(nbytes=images.CACHE_BYTES)
        assert ask("red") == pytest.approx([red]) and encode.call_count == 3
        assert cache.currsize < images.CACHE_BYTES


def test_a_token_that_only_the_tokenizer_knows_is_refused(vision):
    with pytest.raises(VLLMValidationError, match="out of vocabulary"):
        vision.generate("<extra299>", use_tqdm=False)
    (result,) = vision.generate("Hello", SamplingParams(bad_words=["<extra299>"]), use_tqdm=False)
    assert result.outputs[0].finish_reason == "error"
    assert len(replies(vision, [tokens(5)])[0]) == 4


def test_the_safe_defaults_hold(vision):
    model = vision.llm_engine.vllm_config.model_config
    assert model.allowed_media_domains == [NO_DOMAIN]
    assert not model.trust_remote_code and not is_usage_stats_enabled()


def test_each_of_two_engines_in_a_process_checks_requests_by_its_own_model_and_settings(tiny):
    unscored = {"VLLM_SPYRE_PROMPT_LOGPROBS": "0"}
    with cpu_engine(tiny("granite4"), **SMALL) as large, cpu_engine(tiny("llama"), unscored, **SMALL) as small:
        assert len(replies(large, [[5, 100000]], prompt_logprobs=1)[0]) == 4
        with pytest.raises(VLLMValidationError, match="out of vocabulary"):
            replies(small, [[5, 100000]])
        with pytest.raises(VLLMValidationError, match="VLLM_SPYRE_PROMPT_LOGPROBS"):
            replies(small, [[5, 6]], prompt_logprobs=1)
