"""Where tokens go: chunk bounds, padding, block tables and cache slots.

A card takes rectangles alone. Below, each cell is a block, `J` is the junk block and `.` is right padding.

A prefill call is one whole chunk, here of 4 blocks, that ends with the block of its last token. Junk on the left
brings the table to whole chunks. This prompt has the blocks a to g, and a to e are cached:

    block_table   | J | a | b | c | d | e | f | g.|      left = 1 block, tkv = 8 blocks
    tokens                        | d | e | f | g.|      d and e are computed again,
    slot_mapping                  | J | J | f | g |      and written to junk, since they may be shared

A decode call has one token for each row. Junk on the left makes every row end in the table's last column:

    block_table   | J | J | p |      left = 2 blocks, tkv = left + the row's tokens
                  | q | r | s |      left = 0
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
    if scored:  # a card returns logits for the call's last block alone
        return min(width(start + 1), length)
    if not limits.padded:
        return min(start + limits.chunk, length)
    # Chunks are counted back from the prompt's last block, so the first one is the short one.
    padded_end = width(length)
    later_chunks = (padded_end - start - 1) // limits.chunk
    return min(padded_end - later_chunks * limits.chunk, length)


def chunks_left(limits: Limits, start: int, length: int, scored: bool = False) -> int:
    return -(-(width(length) - start) // (BLOCK if scored else limits.chunk))


def compiled_max_len(limits: Limits) -> int:
    """The longest table of any call, which a card must be compiled for."""
    return round_up(limits.max_model_len, limits.chunk)


def prefill_inputs(span: Span, chunk: int) -> PaddedInputs:
    stop = width(span.end)
    tkv = round_up(stop, chunk)
    first = max(stop - chunk, 0)
    before, after = [0] * (chunk - (stop - first)), [0] * (stop - span.end)
    table = [JUNK_BLOCK] * ((tkv - stop) // BLOCK) + list(span.blocks[: stop // BLOCK])
    # Cached blocks may be shared, so what the call computes again must not be written to them.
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
    inputs = PaddedInputs([], [], [], [], [], [])
    for span, position in rows:
        own = position // BLOCK + 1
        inputs.tokens.append([span.tokens[position]])
        inputs.positions.append([position])
        inputs.slots.append([slot(span.blocks, position)])
        inputs.table.append([*[JUNK_BLOCK] * (columns - own), *span.blocks[:own]])
        inputs.left.append((columns - own) * BLOCK)
        inputs.tkv.append(inputs.left[-1] + position + 1)
    return inputs


def decode_slots(limits: Limits, rows: int, longest: int, useful: int) -> int:
    """The cache slots that a decode step reads. `useful` is the sum of its rows' lengths."""
    return max(rows, limits.min_rows) * width(longest) if limits.padded else useful


def slots_paid(limits: Limits, spans: Sequence[Span]) -> tuple[int, int]:
    """The (useful, padding) slots of a step: tokens computed for a prefill, cache slots read for a decode."""
    if spans[-1].decoding:
        lengths = [position + 1 for span in spans for position in range(span.start, span.end)]
        useful = sum(lengths)
        paid = decode_slots(limits, len(lengths), max(lengths), useful)
    else:
        useful = sum(span.end - span.start for span in spans)
        paid = limits.chunk if limits.padded else useful
    return useful, paid - useful
