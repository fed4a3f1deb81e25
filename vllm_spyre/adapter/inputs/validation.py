"""Refuse a request before the engine sees it."""

import math
import os
import sys
from functools import lru_cache
from typing import NoReturn

from vllm.config import VllmConfig
from vllm.config.multimodal import ImageDummyOptions, MultiModalConfig
from vllm.exceptions import VLLMValidationError
from vllm.inputs import EngineInput
from vllm.pooling_params import PoolingParams
from vllm.sampling_params import SamplingParams

from vllm_spyre.adapter.inputs import allowance
from vllm_spyre.adapter.shims import requests
from vllm_spyre.adapter.startup.config import deployment_of
from vllm_spyre.core.counters import Counters
from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.scheduling.features import Feature

MAX_STOP_CHARS = 4096
MAX_BAD_WORDS_CHARS = 16384  # in all; they are tokenized on the event loop
MAX_IMAGES = 16
IMAGE_LIMITS = {"VLLM_MAX_IMAGE_PIXELS": 20_000_000, "VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES": 4 * 25_000_000}

_max_model_len = sys.maxsize  # of a server's one engine
_counters = lru_cache(maxsize=8)(Counters)  # one for each engine of this process


def configure(config: VllmConfig) -> None:
    global _max_model_len
    model = config.model_config
    _max_model_len = model.max_model_len
    if model.multimodal_config is not None:
        _limit_images(model.multimodal_config)
    if requests.SERVER_MODULE in sys.modules:
        requests.check_every_route()


def _limit_images(config: MultiModalConfig) -> None:
    """vLLM's defaults let one request take gigabytes: 999 images, and 179 million pixels."""
    for name, limit in IMAGE_LIMITS.items():
        os.environ.setdefault(name, str(limit))
    config.limit_per_prompt.setdefault("image", ImageDummyOptions(count=MAX_IMAGES))


def room_for_reply(prompt_len: int) -> int:
    if prompt_len >= _max_model_len:  # vLLM would blame a max_tokens of 0, which nobody sent
        message = f"The prompt's {prompt_len} tokens leave no room for a reply in the context of {_max_model_len}."
        raise VLLMValidationError(message, parameter="prompt")
    return _max_model_len - prompt_len


def validate(inputs: EngineInput, params: SamplingParams | PoolingParams) -> None:
    config = requests.engine_config.get()
    model = config.model_config
    prompt = inputs.get("prompt_token_ids") or ()
    # vLLM lets a vision model's prompt have any id that the tokenizer knows. Ours embed them all.
    if (largest := max(prompt, default=0)) >= model.get_vocab_size():
        raise VLLMValidationError(f"Token id {largest} is out of vocabulary.", parameter="prompt")
    if own := allowance.current.get():
        own.sign(params)
    if not isinstance(params, SamplingParams):
        if own and params.task in ("token_embed", "token_classify"):
            width = model.get_hidden_size() if params.task == "token_embed" else model.hf_config.num_labels
            own.add_rows(len(prompt), width, model.max_model_len)
        return
    _check_sampling_params(params)
    if own:
        own.fit_logprobs(params, len(prompt), model.max_model_len)
    if params.prompt_logprobs is not None:
        _check_scoring(deployment_of(config))
        params.skip_reading_prefix_cache = True  # the cache holds no logits


def _check_scoring(deployment: Deployment) -> None:
    feature = Feature.PROMPT_LOGPROBS
    if feature not in deployment.settings.features():
        _refuse("prompt_logprobs", f"and echo with logprobs are turned off on this server ({feature.setting})")
    if feature in _counters(deployment.counters).failed_features():
        _refuse("prompt_logprobs", "and echo with logprobs are turned off, since this card failed their self-test")


def _check_sampling_params(params: SamplingParams) -> None:
    """What vLLM lets through, and could only fail on or spend long on."""
    if any(len(stop) > MAX_STOP_CHARS for stop in params.stop or ()):
        _refuse("stop", f"may have {MAX_STOP_CHARS} characters in a string")
    if sum(map(len, params.bad_words or ())) > MAX_BAD_WORDS_CHARS:
        _refuse("bad_words", f"may have {MAX_BAD_WORDS_CHARS} characters in all")
    if params.seed is not None and not -(2**63) <= params.seed < 2**63:
        _refuse("seed", "must fit 64 bits")
    if not 1e-6 <= params.repetition_penalty <= 1e6:
        _refuse("repetition_penalty", "must be between 1e-6 and 1e6")
    if params.logit_bias and not all(map(math.isfinite, params.logit_bias.values())):
        _refuse("logit_bias", "must be finite")
    if params.prompt_logprob_token_ids is not None:
        _refuse("prompt_logprob_token_ids", "is not supported")
    if params.prompt_logprob_start:
        _refuse("prompt_logprob_start", "is not supported")


def _refuse(parameter: str, fault: str) -> NoReturn:
    raise VLLMValidationError(f"{parameter} {fault}.", parameter=parameter)
