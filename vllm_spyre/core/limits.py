"""What a device can run in one call."""

import math
from dataclasses import dataclass
from typing import NamedTuple

BLOCK = 64  # tokens in a cache block, fixed by the card's compiler
JUNK_BLOCK = 0  # takes the writes of padding; vLLM never hands it out


@dataclass(frozen=True)
class Limits:
    """A decoder's limits."""

    context: int  # tokens in a request, prompt and reply together
    seats: int  # requests under way at once
    chunk: int  # prompt tokens in a step
    rows: int  # decode rows in a step, drafts included
    volume: int  # decode rows x the longest row's slots
    blocks: int  # cache blocks, the junk block included
    padded: bool  # a call is one whole chunk or one rectangle of decode rows, as on a card
    min_rows: int = 1  # a narrower decode is filled with copies of its row

    @property
    def full_length_requests(self) -> int:
        """How many requests of `context` tokens can be under way at once, with no prefix in common."""
        blocks_each = math.ceil(self.context / BLOCK)
        return min(self.seats, (self.blocks - 1) // blocks_each)

    def __str__(self) -> str:
        return (
            f"up to {self.seats} requests at once, or {self.full_length_requests} of the full {self.context} tokens; "
            f"chunks of {self.chunk}, {self.blocks} cache blocks, and {self.volume} slots in a decode step"
        )


class Shape(NamedTuple):
    """The size of one call to an encoder on a card."""

    batch: int
    length: int


@dataclass(frozen=True)
class PoolLimits:
    """An encoder's limits."""

    context: int
    seats: int
    tokens: int  # in a step
    shapes: tuple[Shape, ...]  # none where sequences are packed with no padding

    def __str__(self) -> str:
        shapes = " or ".join(f"{batch} x {length}" for batch, length in self.shapes)
        return f"inputs of up to {self.context} tokens, in steps of {shapes or self.tokens}"
