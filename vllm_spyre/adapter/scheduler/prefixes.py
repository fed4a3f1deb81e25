"""Look into vLLM's prefix cache before a request is admitted. Its own `get_computed_blocks` would send KV events."""

from bisect import bisect_left

from vllm.v1.core.kv_cache_manager import KVCacheManager
from vllm.v1.request import Request

from vllm_spyre.core.scheduling.limits import BLOCK

GROUPS = [0]  # vLLM is told of one layer


def hit(manager: KVCacheManager, request: Request) -> int:
    """The tokens that vLLM will find."""
    if not manager.prefix_cache_lookup_enabled(request):
        return 0
    (blocks,), *_ = manager.coordinator.find_longest_cache_hit(request.block_hashes, request.get_max_cache_hit_length())
    return len(blocks) * BLOCK


def estimate(manager: KVCacheManager, request: Request) -> tuple[int, int]:
    """The tokens that are cached, and those of them that others hold, which take nothing from the free pool.

    A prompt's blocks are freed and evicted from its end, so both can be found by bisection.
    """
    find, hashes = manager.block_pool.get_cached_block, request.block_hashes
    if not hashes or not find(hashes[0], GROUPS) or not manager.prefix_cache_lookup_enabled(request):
        return 0, 0

    def is_free(block_hash: bytes) -> bool:
        found = find(block_hash, GROUPS)
        return not found or not found[0].ref_cnt

    most = min(request.get_max_cache_hit_length() // BLOCK, len(hashes))
    cached = bisect_left(hashes, True, hi=most, key=lambda block_hash: not find(block_hash, GROUPS))
    held = bisect_left(hashes, True, hi=cached, key=is_free) if cached and is_free(hashes[cached - 1]) else cached
    return cached * BLOCK, held * BLOCK


def restrict(manager: KVCacheManager, replies: bool, half_done: bool) -> None:
    """Keep out of the cache what a card cannot read back.

    A hit on a reply has a prefill read what decode steps wrote, just as a preemption does. A half-done prompt that was
    preempted or aborted would come back by a hit, and that is a switch.
    """
    cache_blocks = manager.coordinator.cache_blocks

    def restricted(request: Request, num_computed_tokens: int) -> None:
        if not half_done and num_computed_tokens < request.num_tokens:
            return
        cache_blocks(request, num_computed_tokens if replies else min(num_computed_tokens, request.num_prompt_tokens))

    manager.coordinator.cache_blocks = restricted
