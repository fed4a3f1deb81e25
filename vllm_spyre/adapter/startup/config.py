"""Between vLLM's arguments and config, and our facts and Deployment. The Deployment travels inside the config."""

import copy
import inspect
from typing import Any

import torch
from pydantic import TypeAdapter
from vllm.config import ModelConfig, ParallelConfig, VllmConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.usage.usage_lib import UsageContext

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models.chain import Chain
from vllm_spyre.core.scheduling.drafts import Speculation
from vllm_spyre.core.scheduling.limits import BLOCK, Limits
from vllm_spyre.core.startup.facts import Flags

KEY, CHAIN_KEY = "spyre", "spyre_chain"  # in vLLM's additional_config
NO_DOMAIN = "no-domain-is-allowed.invalid"  # vLLM reads an empty list as "any"
_CHAIN = TypeAdapter(Chain)


def deployment_of(config: VllmConfig) -> Deployment:
    return Deployment.load(config.additional_config[KEY])


def chain_of(config: VllmConfig) -> Chain:
    """A pooling model's modules."""
    return _CHAIN.validate_python(config.additional_config[CHAIN_KEY])


def with_chain(additional_config: dict[str, Any], chain: Chain) -> dict[str, Any]:
    return {**additional_config, CHAIN_KEY: _CHAIN.dump_python(chain)}


def fixed_arguments(allowed_media_domains: list[str] | None) -> dict[str, Any]:
    """Those that depend on neither the model nor the host. vLLM's model config is built from them."""
    return {
        "config_format": "hf",
        "enforce_eager": True,  # of vLLM's own compiler
        "mm_device_do_normalize": False,  # the vision tower takes pixels as transformers prepares them
        "allowed_media_domains": allowed_media_domains or [NO_DOMAIN],
    }


def read_flags(args: EngineArgs, model_config: ModelConfig, int8: bool) -> Flags:
    dtype = str(args.dtype).removeprefix("torch.")
    return Flags(
        dtype={"half": "float16", "float": "float32"}.get(dtype, dtype),
        int8=int8,
        max_model_len=None if args.max_model_len == -1 else args.max_model_len,
        max_num_seqs=args.max_num_seqs,
        max_num_batched_tokens=args.max_num_batched_tokens,
        num_blocks=args.num_gpu_blocks_override,
        kv_cache_memory_bytes=args.kv_cache_memory_bytes,
        enable_chunked_prefill=args.enable_chunked_prefill,
        logits_processors=bool(args.logits_processors),
        random_weights=args.load_format == "dummy",
        speculation=_speculation(args, model_config),
    )


def _speculation(args: EngineArgs, model_config: ModelConfig) -> Speculation | None:
    """vLLM merges the flags that describe it, and fills in the defaults."""
    ngram = _copy(args).create_speculative_config(model_config, ParallelConfig())
    if ngram is None:
        return None
    if ngram.method != "ngram":
        raise Refusal('--speculative-config needs "method": "ngram", the only one that is supported.')
    return Speculation(ngram.num_speculative_tokens, ngram.prompt_lookup_min, ngram.prompt_lookup_max)


def build(
    given: EngineArgs, model_config: ModelConfig, deployment: Deployment, usage: UsageContext | None
) -> VllmConfig:
    """vLLM's own validation runs here."""
    if not isinstance(given.additional_config, dict):
        raise Refusal("--additional-config takes a JSON object.")
    limits = deployment.limits
    # vLLM would hold the length to sentence-transformers' default. The plan has held it to the model's positions.
    model_config.max_model_len = model_config.original_max_model_len = limits.max_model_len
    model_config.dtype = getattr(torch, deployment.dtype)

    args = _copy(given)
    args.create_model_config = lambda: model_config
    args.additional_config = {**given.additional_config, KEY: deployment.dump()}
    args.worker_cls = "vllm_spyre.adapter.engine.worker.SpyreWorker"
    args.block_size = BLOCK
    args.max_model_len = limits.max_model_len
    args.max_num_seqs = limits.max_num_seqs
    args.async_scheduling = False  # a call to the device blocks, so there is nothing to overlap
    if isinstance(limits, Limits):
        args.scheduler_cls = "vllm_spyre.adapter.scheduler.generation.SpyreScheduler"
        args.num_gpu_blocks_override, args.kv_cache_memory_bytes = limits.blocks, None
        args.enable_chunked_prefill = True
        # The planner bounds each step. These budgets only need to stay out of its way.
        args.max_num_batched_tokens = max(limits.chunk, limits.rows) if limits.padded else limits.chunk + limits.rows
        args.encoder_cache_size = limits.max_num_seqs * limits.max_model_len
    else:
        args.scheduler_cls = "vllm_spyre.adapter.scheduler.pooling.PoolingScheduler"
        args.enable_chunked_prefill = args.enable_prefix_caching = False
        args.max_num_batched_tokens = max(limits.tokens, limits.max_model_len, limits.max_num_seqs)
    vllms_own = inspect.unwrap(EngineArgs.create_engine_config)  # our shim around it leads back here
    built = vllms_own(args, usage)
    if built.structured_outputs_config.reasoning_parser == "granite":
        # A schema waits for the end of reasoning, which this parser never reports.
        built.structured_outputs_config.enable_in_reasoning = True
    return built


def _copy(given: EngineArgs) -> EngineArgs:
    """vLLM writes to its arguments as it reads them."""
    args = copy.copy(given)
    args.speculative_config = copy.copy(given.speculative_config)
    return args
