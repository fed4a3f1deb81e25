"""Limits that a card can hold: those of a known set-up, or none larger than what is known."""

from collections.abc import Sequence

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.scheduling.geometry import blocks_for, round_up, width
from vllm_spyre.core.scheduling.limits import BLOCK, Limits, PoolLimits, Shape
from vllm_spyre.core.startup.sizing import CHUNK, POOL_MODEL_LEN, Asked, checked, fitted_shapes, pooling_model_len
from vllm_spyre.device.sendnn.profiles import Setup

MAX_MODEL_LEN, MAX_NUM_SEQS, MAX_BATCH_CONTEXT = 32768, 32, 131072  # for a set-up that is not listed
UNLISTED_MODEL_LEN, UNLISTED_SLOTS = 3072, 3072 * 16  # what one card holds beside an 8B model
POOL_LENGTHS = (64, 128, 256, 512, 2048)
POOL_TOKENS = 2048  # in an encoder's step; a larger one is mostly padding, unless hundreds of inputs wait


def known_setup(asked: Asked, setups: Sequence[Setup]) -> Setup | None:
    """The first set-up that agrees with all that was asked for."""
    for setup in setups:
        if asked.max_model_len in (None, setup.max_model_len) and asked.max_num_seqs in (None, setup.max_num_seqs):
            return setup
    return None


def decoder_limits(asked: Asked, setups: Sequence[Setup], fp8: bool) -> Limits:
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
    elif setup and setup.num_gpu_blocks_override:
        blocks = setup.num_gpu_blocks_override
    else:
        enough = round_up(max_num_seqs * blocks_for(max_model_len) + 1, max_num_seqs)
        most_known = max(
            (known.num_gpu_blocks_override for known in setups if known.num_gpu_blocks_override), default=enough
        )
        blocks = min(enough, most_known)
    blocks -= blocks % max_num_seqs  # the count is compiled in, and must be a multiple of the batch size

    if asked.max_batch_context:
        max_batch_context = asked.max_batch_context
    elif setup and setup.max_batch_tkv_limit:
        max_batch_context = setup.max_batch_tkv_limit
    else:
        max_batch_context = min(width(max_model_len) * max(max_num_seqs, 2), MAX_BATCH_CONTEXT)
    limits = Limits(
        max_model_len=max_model_len,
        max_num_seqs=max_num_seqs,
        chunk=chunk,
        rows=max_num_seqs,
        max_batch_context=max_batch_context,
        blocks=blocks,
        padded=True,
        min_rows=2 if fp8 else 1,
    )
    return checked(limits)


def _unlisted_shape(asked: Asked, setups: Sequence[Setup]) -> tuple[int, int]:
    """A max_model_len and a max_num_seqs that need no more room than the largest known set-up."""
    slots = max((setup.max_model_len * setup.max_num_seqs for setup in setups), default=UNLISTED_SLOTS)
    if setups:
        longest_known = max(setup.max_model_len for setup in setups)
        slots_each = max(slots // (asked.max_num_seqs or 1), BLOCK)
        usual_len = min(longest_known, slots_each)
    else:
        usual_len = UNLISTED_MODEL_LEN
    max_model_len = asked.max_model_len or min(usual_len, asked.longest)
    max_num_seqs = asked.max_num_seqs or max(1, min(slots // max_model_len, MAX_NUM_SEQS))
    if max_model_len > MAX_MODEL_LEN or max_num_seqs > MAX_NUM_SEQS:
        raise Refusal(
            f"A card takes at most --max-model-len {MAX_MODEL_LEN} and --max-num-seqs {MAX_NUM_SEQS}, "
            f"not {max_model_len} and {max_num_seqs}. Lower them, or list this set-up in VLLM_SPYRE_MODEL_CONFIG_FILE."
        )
    return max_model_len, max_num_seqs


def encoder_limits(asked: Asked, given: Sequence[Shape], setups: Sequence[Setup]) -> PoolLimits:
    """`given` are the shapes that the operator set."""
    setup = known_setup(asked, setups)
    max_model_len = pooling_model_len(asked, given, usual=setup.max_model_len if setup else POOL_MODEL_LEN)
    if given:
        shapes = fitted_shapes(asked, given)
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
