"""Turn what the operator asked for, and left open, into limits that the device can hold."""

from collections.abc import Sequence
from dataclasses import dataclass

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.scheduling.geometry import blocks_for, round_up, width
from vllm_spyre.core.scheduling.limits import BLOCK, Limits, PoolLimits, Shape
from vllm_spyre.device.sendnn.profiles import Setup

GIB = 2**30
CHUNK = 512
CARD_CONTEXT, CARD_NUM_SEQS, CARD_BATCH_CONTEXT = 32768, 32, 131072  # the most that any known set-up compiles for
UNLISTED_CONTEXT, UNLISTED_SLOTS = 3072, 3072 * 16  # what one card holds beside an 8B model
CPU_CONTEXT, CPU_NUM_SEQS, CPU_CACHE = 32768, 32, 4 * GIB
POOL_CONTEXT, POOL_LENGTHS, CPU_POOL_NUM_SEQS = 8192, (128, 512, 2048), 256
POOL_TOKENS = 4096  # in a card's encoder step; IBM's default shape, 8 x 512
CPU_POOL_TOKENS = 1024  # activations of more leave the processor's cache


@dataclass(frozen=True)
class Asked:
    """Limits as given on the command line; None where left open."""

    longest: int  # the model's own limit
    max_model_len: int | None = None
    max_num_seqs: int | None = None
    chunk: int | None = None
    blocks: int | None = None
    max_batch_context: int | None = None
    drafts: int = 0

    def __post_init__(self) -> None:
        flags = {
            "max-model-len": self.max_model_len,
            "max-num-seqs": self.max_num_seqs,
            "max-num-batched-tokens": self.chunk,
        }
        for flag, value in (flags | {"num-gpu-blocks-override": self.blocks}).items():
            if value is not None and value < 1:
                raise Refusal(f"--{flag} {value} is not valid: use a positive number.")
        if self.max_model_len and self.max_model_len > self.longest:
            raise Refusal(
                f"--max-model-len {self.max_model_len} is more than this model allows here: use {self.longest} or less."
            )


def known_setup(asked: Asked, setups: Sequence[Setup]) -> Setup | None:
    """The first set-up that agrees with all that was asked for."""
    agreeing = (
        s
        for s in setups
        if asked.max_model_len in (None, s.max_model_len) and asked.max_num_seqs in (None, s.max_num_seqs)
    )
    return next(agreeing, None)


def card_limits(asked: Asked, setups: Sequence[Setup], fp8: bool) -> Limits:
    """`setups` are those known for this model on this many cards."""
    setup = known_setup(asked, setups)
    if setup:
        max_model_len = asked.max_model_len or min(setup.max_model_len, asked.longest)
        max_num_seqs = setup.max_num_seqs
    else:
        max_model_len, max_num_seqs = _unlisted_shape(asked, setups)
    chunk = asked.chunk or CHUNK
    if chunk % BLOCK:
        raise Refusal(f"--max-num-batched-tokens {chunk} is the card's chunk size: use a multiple of {BLOCK}.")

    if asked.blocks:
        blocks = asked.blocks
    elif setup and setup.blocks:
        blocks = setup.blocks
    else:
        enough = round_up(max_num_seqs * blocks_for(max_model_len) + 1, max_num_seqs)
        most_known = max((known.blocks for known in setups if known.blocks), default=enough)
        blocks = min(enough, most_known)
    blocks -= blocks % max_num_seqs  # the count is compiled in, and must be a multiple of the batch size

    if asked.max_batch_context:
        max_batch_context = asked.max_batch_context
    elif setup and setup.max_batch_context:
        max_batch_context = setup.max_batch_context
    else:
        max_batch_context = min(width(max_model_len) * max(max_num_seqs, 2), CARD_BATCH_CONTEXT)
    return _checked(
        Limits(
            max_model_len,
            max_num_seqs,
            chunk,
            max_num_seqs,
            max_batch_context,
            blocks,
            padded=True,
            min_rows=2 if fp8 else 1,
        )
    )


def _unlisted_shape(asked: Asked, setups: Sequence[Setup]) -> tuple[int, int]:
    """A max_model_len and a max_num_seqs that need no more room than the largest known set-up."""
    slots = max((setup.max_model_len * setup.max_num_seqs for setup in setups), default=UNLISTED_SLOTS)
    if setups:
        longest_known = max(setup.max_model_len for setup in setups)
        slots_each = max(slots // (asked.max_num_seqs or 1), BLOCK)
        usual_context = min(longest_known, slots_each)
    else:
        usual_context = UNLISTED_CONTEXT
    max_model_len = asked.max_model_len or min(usual_context, asked.longest)
    max_num_seqs = asked.max_num_seqs or max(1, min(slots // max_model_len, CARD_NUM_SEQS))
    if max_model_len > CARD_CONTEXT or max_num_seqs > CARD_NUM_SEQS:
        raise Refusal(
            f"A card takes at most --max-model-len {CARD_CONTEXT} and --max-num-seqs {CARD_NUM_SEQS}, "
            f"not {max_model_len} and {max_num_seqs}. Lower them, or list this set-up in VLLM_SPYRE_MODEL_CONFIG_FILE."
        )
    return max_model_len, max_num_seqs


def cpu_limits(asked: Asked, block_bytes: int, spare: int) -> Limits:
    """`spare` is the memory left beside the weights and the processes."""
    room = spare // block_bytes - 1
    if asked.blocks and asked.blocks - 1 > room:
        raise Refusal(
            f"A cache of {asked.blocks} blocks needs {asked.blocks * block_bytes / GIB:.1f} GiB, and "
            f"{spare / GIB:.1f} GiB is left beside the model. Raise the memory limit, or lower "
            "--num-gpu-blocks-override, --kv-cache-memory-bytes or VLLM_CPU_KVCACHE_SPACE, whichever is set."
        )
    usable = asked.blocks - 1 if asked.blocks else room * 3 // 4
    max_model_len = asked.max_model_len or min(asked.longest, CPU_CONTEXT, max(usable, 1) * BLOCK)
    if not asked.blocks and blocks_for(max_model_len) > room:
        raise Refusal(
            f"A request of {max_model_len} tokens needs {blocks_for(max_model_len) * block_bytes / GIB:.2f} GiB of cache, and "
            f"{spare / GIB:.2f} GiB is left beside the model. Lower --max-model-len, or raise the memory limit."
        )
    max_num_seqs = asked.max_num_seqs or CPU_NUM_SEQS
    shared = min(max_num_seqs * blocks_for(max_model_len), usable, CPU_CACHE // block_bytes)
    blocks = asked.blocks or max(shared, blocks_for(max_model_len)) + 1
    max_batch_context = asked.max_batch_context or max(CARD_BATCH_CONTEXT, width(max_model_len) * (1 + asked.drafts))
    return _checked(
        Limits(
            max_model_len,
            max_num_seqs,
            asked.chunk or CHUNK,
            max_num_seqs + asked.drafts,
            max_batch_context,
            blocks,
            padded=False,
        )
    )


def _checked(limits: Limits) -> Limits:
    """Any request that is accepted must be able to finish on an idle engine."""
    if limits.blocks <= (needed := blocks_for(limits.max_model_len)):
        least = round_up(needed + 1, limits.max_num_seqs if limits.padded else 1)
        raise Refusal(
            f"A cache of {limits.blocks} blocks cannot hold one request of {limits.max_model_len} tokens. "
            f"Set --num-gpu-blocks-override to {least} or more, or lower --max-model-len."
        )
    if limits.max_batch_context < (least := limits.min_rows * width(limits.max_model_len)):
        raise Refusal(
            f"VLLM_DT_MAX_BATCH_TKV_LIMIT={limits.max_batch_context} cannot hold one request of {limits.max_model_len} tokens. "
            f"Raise it to {least}, or lower --max-model-len."
        )
    return limits


def pool_limits(asked: Asked, given: Sequence[Shape], setups: Sequence[Setup], card: bool) -> PoolLimits:
    """`given` are the shapes that the operator set."""
    setup = known_setup(asked, setups)
    if given:
        longest_shape = max(shape.length for shape in given)
        if longest_shape > width(asked.longest):
            raise Refusal(
                f"VLLM_SPYRE_WARMUP_PROMPT_LENS has {longest_shape}, and this model takes {asked.longest} tokens. "
                "Lower it."
            )
        max_model_len = min(asked.max_model_len or asked.longest, longest_shape)
    elif asked.max_model_len:
        max_model_len = asked.max_model_len
    else:
        max_model_len = min(setup.max_model_len if setup else POOL_CONTEXT, asked.longest)
    if not card:
        return PoolLimits(max_model_len, asked.max_num_seqs or CPU_POOL_NUM_SEQS, asked.chunk or CPU_POOL_TOKENS, ())

    if given:
        shapes = tuple(given)
    elif setup:
        shapes = (Shape(setup.max_num_seqs, setup.max_model_len),)
    else:
        shapes = _default_shapes(max_model_len, asked.max_num_seqs)
    max_num_seqs = max(shape.batch for shape in shapes)
    tokens = max(shape.batch * shape.length for shape in shapes)
    return PoolLimits(max_model_len, max_num_seqs, tokens, shapes)


def _default_shapes(max_model_len: int, max_num_seqs: int | None) -> tuple[Shape, ...]:
    """Few shapes, since each is compiled. Most inputs are far shorter than the limit."""
    longest = width(max_model_len)
    shapes = []
    for length in (*(length for length in POOL_LENGTHS if length < longest), longest):
        batch = max(POOL_TOKENS // length, 1)
        shapes.append(Shape(min(batch, max_num_seqs or batch), length))
    return tuple(shapes)
