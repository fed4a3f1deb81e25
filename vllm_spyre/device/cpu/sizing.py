"""Limits that the host's memory can hold."""

from collections.abc import Sequence

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.scheduling.geometry import blocks_for, width
from vllm_spyre.core.scheduling.limits import BLOCK, Limits, PoolLimits, Shape
from vllm_spyre.core.startup.sizing import CHUNK, GIB, Asked, checked, pooling_model_len

MAX_MODEL_LEN, MAX_NUM_SEQS, CACHE_BYTES = 32768, 32, 4 * GIB
MAX_BATCH_CONTEXT = 131072  # it bounds the indices that attention builds for a step
POOL_NUM_SEQS = 256
POOL_TOKENS = 1024  # activations of more leave the processor's cache


def decoder_limits(asked: Asked, block_bytes: int, spare: int) -> Limits:
    """`spare` is the memory left beside the weights and the processes. Counts of blocks leave out the junk block."""
    room = spare // block_bytes - 1
    if asked.blocks and asked.blocks - 1 > room:
        raise Refusal(
            f"A cache of {asked.blocks} blocks needs {asked.blocks * block_bytes / GIB:.1f} GiB, and "
            f"{spare / GIB:.1f} GiB is left beside the model. Raise the memory limit, or lower "
            "--num-gpu-blocks-override, --kv-cache-memory-bytes or VLLM_CPU_KVCACHE_SPACE, whichever is set."
        )
    usable = asked.blocks - 1 if asked.blocks else room * 3 // 4
    max_model_len = asked.max_model_len or min(asked.longest, MAX_MODEL_LEN, max(usable, 1) * BLOCK)
    blocks_each = blocks_for(max_model_len)
    if not asked.blocks and blocks_each > room:
        raise Refusal(
            f"A request of {max_model_len} tokens needs {blocks_each * block_bytes / GIB:.2f} GiB of cache, and "
            f"{spare / GIB:.2f} GiB is left beside the model. Lower --max-model-len, or raise the memory limit."
        )
    max_num_seqs = asked.max_num_seqs or MAX_NUM_SEQS
    default_blocks = min(max_num_seqs * blocks_each, usable, CACHE_BYTES // block_bytes)
    limits = Limits(
        max_model_len=max_model_len,
        max_num_seqs=max_num_seqs,
        chunk=asked.chunk or CHUNK,
        rows=max_num_seqs + asked.drafts,
        max_batch_context=asked.max_batch_context or max(MAX_BATCH_CONTEXT, width(max_model_len)),
        blocks=asked.blocks or max(default_blocks, blocks_each) + 1,
        padded=False,
    )
    return checked(limits)


def encoder_limits(asked: Asked, given: Sequence[Shape]) -> PoolLimits:
    """`given` are the shapes that the operator set for a card. Here they only bound the input."""
    max_model_len = pooling_model_len(asked, given)
    return PoolLimits(max_model_len, asked.max_num_seqs or POOL_NUM_SEQS, asked.chunk or POOL_TOKENS, shapes=())
