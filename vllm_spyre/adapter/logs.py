"""Drop those of vLLM's log lines that are not true of this plugin. They speak of parts that we replace."""

import logging

MISLEADING = {  # a module of vLLM -> how the lines start
    "config.model": ("Using max model len", "Upcasting"),  # of a config that is built before the limits are planned
    # That budget only has to exceed our chunk, and our scheduler is tested on each vLLM that we support.
    "config.scheduler": ("Chunked prefill is enabled with", "Using custom scheduler class"),
    "v1.attention.backends.utils": ("Using %s KV cache layout",),
    # A card does compile, and our planner budgets the drafts.
    "config.vllm": ("Enforce eager set", "Inductor compilation was disabled", "max_num_scheduled_tokens is set to"),
    "v1.engine.core": ("init engine (profile",),  # it calls every warm-up a compilation
    "triton_utils.importing": ("Triton not installed",),
    "config.kernel": ("Final IR op priority",),
    "config.compilation": ("Enabled custom fusions",),
    "v1.core.kv_cache_planning": ("Overriding num_gpu_blocks",),
    "v1.core.kv_cache_utils": ("%s KV cache size",),  # it calls a card's cache the CPU's, and counts the junk block
}


def drop_misleading_lines() -> None:
    for module in MISLEADING:
        logging.getLogger(f"vllm.{module}").addFilter(_is_kept)
    logging.getLogger("vllm.utils.import_utils").addFilter(_is_not_of_torchcodec)


def _is_kept(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith(MISLEADING[record.name.removeprefix("vllm.")])


def _is_not_of_torchcodec(record: logging.LogRecord) -> bool:
    """vLLM takes its absence for a broken install. It decodes video, which we do not serve."""
    return "torchcodec" not in record.getMessage()
