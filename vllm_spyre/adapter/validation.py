"""Refuse a request before the engine sees it."""

import math
import sys
from typing import Any

from vllm.config import VllmConfig
from vllm.exceptions import VLLMValidationError
from vllm.inputs import EngineInput
from vllm.pooling_params import PoolingParams
from vllm.sampling_params import SamplingParams

_context = sys.maxsize


def configure(config: VllmConfig) -> None:
    """vLLM's hooks for a request are given no config."""
    global _context
    _context = config.model_config.max_model_len


def room_for_reply(prompt_len: int) -> int:
    if prompt_len >= _context:  # vLLM would blame a max_tokens of 0, which nobody sent
        message = f"The prompt's {prompt_len} tokens leave no room for a reply in the context of {_context}."
        raise VLLMValidationError(message, parameter="prompt")
    return _context - prompt_len


def validate(inputs: EngineInput, params: SamplingParams | PoolingParams) -> None:
    if not isinstance(params, SamplingParams):
        return
    for name, fault in _faults(params).items():
        if fault:
            raise VLLMValidationError(f"{name} {fault}.", parameter=name)
    if params.prompt_logprobs is not None:
        params.skip_reading_prefix_cache = True  # the cache holds no logits


def _faults(params: SamplingParams) -> dict[str, Any]:
    """What vLLM lets through, and the sampler could only fail on."""
    return {
        "seed": not -(2**63) <= (params.seed or 0) < 2**63 and "must fit 64 bits",
        "repetition_penalty": not 1e-6 <= params.repetition_penalty <= 1e6 and "must be between 1e-6 and 1e6",
        "logit_bias": not all(map(math.isfinite, (params.logit_bias or {}).values())) and "must be finite",
        "prompt_logprob_token_ids": params.prompt_logprob_token_ids is not None and "is not supported",
        "prompt_logprob_start": params.prompt_logprob_start and "is not supported",
    }
