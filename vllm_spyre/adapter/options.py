"""Options of vLLM that we cannot honour, refused by name before anything loads."""

from typing import Any

from vllm.engine.arg_utils import EngineArgs

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.limits import BLOCK

OFF = (None, False, 0)
SUPPORTED: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(
        (
            "pipeline_parallel_size",
            "data_parallel_size",
            "prefill_context_parallel_size",
            "decode_context_parallel_size",
            "nnodes",
            "_api_process_count",
            "prefill_schedule_interval",
        ),
        (1,),
    ),
    **dict.fromkeys(
        (
            "enable_lora",
            "enable_expert_parallel",
            "enable_dbo",
            "enable_sleep_mode",
            "enable_prompt_embeds",
            "enable_mm_embeds",
            "enable_return_routed_experts",
            "enable_trace_replay",
            "enable_prefill_hold",
            "return_sampling_mask",
            "async_scheduling",
            "kv_transfer_config",
            "ec_transfer_config",
            "weight_transfer_config",
            "watermark_config",
            "kv_offloading_size",
            "cpu_offload_gb",
            "masked_token_ids",
            "mm_encoder_only",
            "disable_chunked_mm_input",
            "long_prefill_token_threshold",
            "max_num_scheduled_tokens",
            "max_num_active_seqs",
            "prefix_match_unit",
            "watermark",
            "scheduler_cls",
        ),
        OFF,
    ),
    "block_size": (None, BLOCK),
    "kv_cache_dtype": ("auto",),
    "quantization": (None, "compressed-tensors"),
    "load_format": ("auto", "safetensors", "hf", "dummy"),
    "config_format": ("auto", "hf"),
    "model_impl": ("auto", "vllm"),
    "worker_cls": ("auto",),
    "distributed_executor_backend": (None, "uni", "mp"),
    "mm_processor_cache_type": (None, "lru"),
    "convert": ("auto", "none", "embed"),
    "spec_method": (None, "ngram"),
    "spec_model": (None,),
}


def refuse_unsupported(args: EngineArgs) -> None:
    # An option that this vLLM lacks cannot have been set.
    given = {name: getattr(args, name, values[0]) for name, values in SUPPORTED.items()}
    found = [_flag(name, value) for name, value in given.items() if value not in SUPPORTED[name]]
    if (speculation := args.speculative_config) and (speculation.get("method") or speculation.get("model")) != "ngram":
        found.append('--speculative-config with a method other than "ngram"')
    if found:
        raise Refusal(f"Not supported on Spyre cards or by this CPU back end: {', '.join(found)}. Leave it out.")


def _flag(name: str, value: Any) -> str:
    flag = "--api-server-count" if name == "_api_process_count" else "--" + name.replace("_", "-")
    return f"{flag} {value}" if isinstance(value, str | int | float) and value is not True else flag
