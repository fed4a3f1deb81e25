"""Make vLLM's configuration agree with the Deployment, which then travels inside it."""

import copy
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import IO, Any

from vllm.config import VllmConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.logger import init_logger

from vllm_spyre.adapter.startup import Survey
from vllm_spyre.core import board
from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.drafts import Speculation
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.limits import BLOCK, Limits
from vllm_spyre.core.settings import COMPILE_ONLY

logger = init_logger("vllm.spyre")

KEY, PRECOMPILING = "spyre", "spyre_precompiling"  # in vLLM's additional_config
NO_DOMAIN = "no-domain-is-allowed.invalid"  # vLLM reads an empty list as "any"


def deployment_of(config: VllmConfig) -> Deployment:
    return Deployment.load(config.additional_config[KEY])


def create(args: EngineArgs, upstream: Callable[[EngineArgs], VllmConfig], serving: bool) -> VllmConfig:
    survey = Survey(args)
    if survey.failures() or survey.deployment is None:
        raise Refusal("\n".join(survey.failures()))
    if survey.backend == COMPILE_ONLY and not args.additional_config.get(PRECOMPILING):
        raise Refusal(f"The back end {COMPILE_ONLY} computes nothing, so it cannot serve. Run `vllm-spyre precompile`.")
    for finding in survey.findings:
        (logger.warning if finding.status == "note" else logger.info)("Spyre %s: %s", finding.topic, finding.text)

    deployment = replace(survey.deployment, board=_board_file().name if serving else None)
    config = upstream(_arguments(args, deployment, survey.engine_args))
    if ngram := config.speculative_config:
        speculation = Speculation(ngram.num_speculative_tokens, ngram.prompt_lookup_min, ngram.prompt_lookup_max)
        deployment = replace(deployment, speculation=speculation)
    config.additional_config = {**config.additional_config, KEY: deployment.dump()}
    return config


def _arguments(given: EngineArgs, deployment: Deployment, of_model: dict[str, Any]) -> EngineArgs:
    args, limits = copy.copy(given), deployment.limits
    vars(args).update(of_model)
    args.worker_cls = "vllm_spyre.adapter.worker.SpyreWorker"
    args.dtype, args.config_format, args.block_size = deployment.dtype, "hf", BLOCK
    args.max_model_len, args.max_num_seqs = limits.context, limits.seats
    args.enforce_eager = True  # of vLLM's own compiler
    args.async_scheduling = False  # a call to the device blocks, so there is nothing to overlap
    args.mm_device_do_normalize = False  # the vision tower takes pixels as transformers prepares them
    args.allowed_media_domains = given.allowed_media_domains or [NO_DOMAIN]
    if isinstance(limits, Limits):
        args.scheduler_cls = "vllm_spyre.adapter.scheduler.SpyreScheduler"
        args.num_gpu_blocks_override, args.kv_cache_memory_bytes = limits.blocks, None
        args.enable_chunked_prefill = True
        # The planner bounds each step. These budgets only need to stay out of its way.
        args.max_num_batched_tokens = max(limits.chunk, limits.rows) if limits.padded else limits.chunk + limits.rows
        args.encoder_cache_size = limits.seats * limits.context
    else:
        args.scheduler_cls = "vllm_spyre.adapter.scheduler.PoolingScheduler"
        args.enable_chunked_prefill = args.enable_prefix_caching = False
        args.max_num_batched_tokens = max(limits.tokens, limits.context, limits.seats)
    return args


@cache
def _board_file() -> IO[bytes]:
    """Kept open for the life of the server, and deleted with it."""
    file = tempfile.NamedTemporaryFile(prefix="vllm-spyre-")  # noqa: SIM115
    file.truncate(board.SIZE)
    return file
