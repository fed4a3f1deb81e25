"""What a device can run in one call."""

import math
from dataclasses import dataclass
from typing import NamedTuple

BLOCK = 64  # tokens in a cache block, fixed by the card's compiler
JUNK_BLOCK = 0  # takes the writes of padding; vLLM never hands it out


@dataclass(frozen=True)
class Limits:
    """A decoder's limits."""

    max_model_len: int  # tokens in a request, prompt and reply together
    max_num_seqs: int  # requests under way at once
    chunk: int  # prompt tokens in a step
    rows: int  # decode rows in a step, drafts included
    max_batch_context: int  # in a decode step: rows x the longest row's slots
    blocks: int  # cache blocks, the junk block included
    padded: bool  # a call is one whole chunk or one rectangle of decode rows, as on a card
    min_rows: int = 1  # a narrower decode is filled with copies of its row

    @property
    def full_length_requests(self) -> int:
        """How many requests of `max_model_len` tokens can be under way at once, with no prefix in common."""
        blocks_each = math.ceil(self.max_model_len / BLOCK)
        return min(self.max_num_seqs, (self.blocks - 1) // blocks_each)

    def __str__(self) -> str:
        return (
            f"up to {self.max_num_seqs} requests at once, "
            f"or {self.full_length_requests} of the full {self.max_model_len} tokens; chunks of {self.chunk}, "
            f"{self.blocks} cache blocks, and a batch x context of {self.max_batch_context}"
        )


class Shape(NamedTuple):
    """The size of one call to an encoder on a card."""

    batch: int
    length: int


@dataclass(frozen=True)
class PoolLimits:
    """An encoder's limits."""

    max_model_len: int
    max_num_seqs: int
    tokens: int  # in a step
    shapes: tuple[Shape, ...]  # none where sequences are packed with no padding

    def __str__(self) -> str:
        shapes = " or ".join(f"{batch} x {length}" for batch, length in self.shapes)
        return f"inputs of up to {self.max_model_len} tokens, in steps of {shapes or self.tokens}"
