"""Where tokens go: chunk bounds, padding, block tables and cache slots.

A card's prefill frame for the tokens [start, end), with a chunk of four blocks:

    table   | junk | cached | cached | cached | cached | cached | new | new, then right padding |
    frame                                     |<------------------- chunk -------------------->|
    slots                                     |  junk  |  junk  | new | new                     |

The frame ends with the block of the last token. Junk blocks on the left bring the table to whole chunks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vllm_spyre.core.scheduling.limits import BLOCK, JUNK_BLOCK, Limits


class Span(NamedTuple):
    """The tokens [start, end) of one request, to be computed in this step."""

    tokens: Sequence[int]  # all of the request's tokens, up to `end` at least
    blocks: Sequence[int]
    start: int
    end: int
    logits: int  # how many of its last positions need logits
    decoding: bool


@dataclass(frozen=True)
class PaddedInputs:
    """The inputs of one card call, a list for each row."""

    tokens: list[list[int]]
    positions: list[list[int]]
    slots: list[list[int]]
    table: list[list[int]]
    tkv: list[int]  # the exclusive end of what the row reads, padding included
    left: list[int]  # the first index that it reads


def blocks_for(tokens: int) -> int:
    return -(-tokens // BLOCK)


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def width(tokens: int) -> int:
    """The slots that a row of this many tokens takes in a block table."""
    return round_up(tokens, BLOCK)


def slot(blocks: Sequence[int], position: int) -> int:
    return blocks[position // BLOCK] * BLOCK + position % BLOCK


def is_decoding(stored: int, known: int, prompt: int) -> bool:
    """Whether only the latest generated token is left. A preempted request prefills its reply again."""
    return stored >= prompt and stored == known - 1


def chunk_end(limits: Limits, start: int, length: int, scored: bool = False) -> int:
    """Where the prefill step that begins at `start` ends."""
    if scored:  # a card returns logits for the frame's last block alone
        return min(width(start + 1), length)
    if not limits.padded:
        return min(start + limits.chunk, length)
    return min(width(length) - (width(length) - start - 1) // limits.chunk * limits.chunk, length)


def chunks_left(limits: Limits, start: int, length: int, scored: bool = False) -> int:
    return -(-(width(length) - start) // (BLOCK if scored else limits.chunk))


def compiled_max_len(limits: Limits) -> int:
    """The longest table of any frame, which a card must be compiled for."""
    return round_up(limits.max_model_len, limits.chunk)


def prefill_inputs(span: Span, chunk: int) -> PaddedInputs:
    stop = width(span.end)
    tkv = round_up(stop, chunk)
    first = max(stop - chunk, 0)
    before, after = [0] * (chunk - (stop - first)), [0] * (stop - span.end)
    table = [JUNK_BLOCK] * ((tkv - stop) // BLOCK) + list(span.blocks[: stop // BLOCK])
    # Cached blocks may be shared, so what the frame computes again must not be written to them.
    new = span.blocks[span.start // BLOCK : stop // BLOCK]
    written = [JUNK_BLOCK] * (chunk // BLOCK - len(new)) + list(new)
    return PaddedInputs(
        tokens=[[*before, *span.tokens[first : span.end], *after]],
        positions=[[*before, *range(first, span.end), *after]],
        slots=[[at for block in written for at in range(block * BLOCK, (block + 1) * BLOCK)]],
        table=[table],
        tkv=[tkv],
        left=[tkv - stop],
    )


def prefill_logits(span: Span) -> slice:
    """Which of the last block's rows of logits the span asks for."""
    stop = (span.end - 1) % BLOCK + 1
    return slice(stop - span.logits, stop)


def decode_inputs(spans: Sequence[Span], min_rows: int = 1) -> PaddedInputs:
    """One row for each token. A draft reads the rows before it, since each layer stores before it attends."""
    rows = [(span, position) for span in spans for position in range(span.start, span.end)]
    rows += rows[-1:] * (min_rows - len(rows))
    columns = blocks_for(max(span.end for span in spans))
    frame = PaddedInputs([], [], [], [], [], [])
    for span, position in rows:
        own = position // BLOCK + 1
        frame.tokens.append([span.tokens[position]])
        frame.positions.append([position])
        frame.slots.append([slot(span.blocks, position)])
        frame.table.append([*[JUNK_BLOCK] * (columns - own), *span.blocks[:own]])
        frame.left.append((columns - own) * BLOCK)
        frame.tkv.append(frame.left[-1] + position + 1)
    return frame


def slots_paid(limits: Limits, spans: Sequence[Span]) -> tuple[int, int]:
    """The (useful, padding) slots of a step: tokens computed for a prefill, cache slots read for a decode."""
    if spans[0].decoding and spans[-1].decoding:
        rows = [position + 1 for span in spans for position in range(span.start, span.end)]
        useful, paid = sum(rows), max(len(rows), limits.min_rows) * width(max(rows))
    else:
        useful, paid = sum(span.end - span.start for span in spans), limits.chunk
    return useful, paid - useful if limits.padded else 0
