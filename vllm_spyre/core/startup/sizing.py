"""What the operator asked for, and the rules that the limits of every back end obey."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import families
from vllm_spyre.core.scheduling.drafts import Speculation
from vllm_spyre.core.scheduling.geometry import blocks_for, round_up, width
from vllm_spyre.core.scheduling.limits import Limits, Shape
from vllm_spyre.core.startup.facts import Flags, Host, ModelFacts
from vllm_spyre.core.startup.report import Finding

GIB = 2**30
CHUNK = 512
POOL_MODEL_LEN = 8192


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
            "num-gpu-blocks-override": self.blocks,
        }
        for flag, value in flags.items():
            if value is not None and value < 1:
                raise Refusal(f"--{flag} {value} is not valid: use a positive number.")
        if self.max_model_len and self.max_model_len > self.longest:
            raise Refusal(
                f"--max-model-len {self.max_model_len} is more than this model allows here: use {self.longest} or less."
            )


def speculation(host: Host, model: ModelFacts, flags: Flags) -> Speculation | None:
    """On by default. vLLM's own config for it stays unset, since that takes options away from requests."""
    if model.pooling or not host.settings.speculation:
        return None
    return flags.speculation or Speculation()


def read_asked(host: Host, model: ModelFacts, flags: Flags) -> Asked:
    longest = families.max_model_len_of(model.text)
    if flags.max_model_len is None:
        longest = min(longest, model.default_max_model_len)
    chunk = flags.max_num_batched_tokens
    if chunk is None and not model.pooling:
        chunk = host.settings.chunk
    drafting = speculation(host, model, flags)
    return Asked(
        longest=longest,
        max_model_len=flags.max_model_len,
        max_num_seqs=flags.max_num_seqs,
        chunk=chunk,
        blocks=flags.num_blocks,
        max_batch_context=host.settings.max_batch_context,
        drafts=drafting.tokens if drafting else 0,
    )


def unused_cache_sizes(model: ModelFacts, flags: Flags, more: Mapping[str, int]) -> list[Finding]:
    """The first size that is given applies. `more` are a back end's own ways to give one."""
    sizes = {"--num-gpu-blocks-override": flags.num_blocks, "--kv-cache-memory-bytes": flags.kv_cache_memory_bytes}
    given = [name for name, size in {**sizes, **more}.items() if size]
    if model.pooling:
        notes = [f"{name} is not used: a pooling model has no cache." for name in given]
    else:
        notes = [f"{name} is not used, since {given[0]} is given." for name in given[1:]]
    return [Finding("settings", "note", note) for note in notes]


def checked(limits: Limits) -> Limits:
    """Any request that is accepted must be able to finish on an idle engine."""
    blocks_needed = blocks_for(limits.max_model_len) + 1  # and the junk block
    if limits.blocks < blocks_needed:
        least = round_up(blocks_needed, limits.max_num_seqs if limits.padded else 1)
        raise Refusal(
            f"A cache of {limits.blocks} blocks cannot hold one request of {limits.max_model_len} tokens. "
            f"Set --num-gpu-blocks-override to {least} or more, or lower --max-model-len."
        )
    slots_needed = limits.min_rows * width(limits.max_model_len)
    if limits.max_batch_context < slots_needed:
        raise Refusal(
            f"VLLM_DT_MAX_BATCH_TKV_LIMIT={limits.max_batch_context} cannot hold one request of "
            f"{limits.max_model_len} tokens. Raise it to {slots_needed}, or lower --max-model-len."
        )
    return limits


def pooling_model_len(asked: Asked, given: Sequence[Shape], usual: int = POOL_MODEL_LEN) -> int:
    """`given` are the shapes that the operator set. The longest bounds the input."""
    if not given:
        return asked.max_model_len or min(usual, asked.longest)
    return min(asked.max_model_len or asked.longest, max(shape.length for shape in given))


def fitted_shapes(asked: Asked, given: Sequence[Shape]) -> tuple[Shape, ...]:
    """A template sets one length for all of its models, so a shape may be longer than this model's longest input."""
    return tuple(sorted({Shape(shape.batch, min(shape.length, width(asked.longest))) for shape in given}))
