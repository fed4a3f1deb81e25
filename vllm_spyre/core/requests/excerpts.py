"""Find the part of a long text that holds the tokens which truncation keeps.

A tokenizer reads all that it is given, even when told to truncate, and takes some 150 bytes for each character.
"""

from collections.abc import Callable

from vllm_spyre.core.requests.bodies import BadRequest

WHOLE = 2**16  # characters that are cheap enough to tokenize without a look
PIECE = 2**13
MARGIN = 256  # tokens beside a cut, which may differ from those of the whole text
MAX_CHARS, MAX_CHARS_PER_TOKEN = 2**20, 8  # an excerpt may have the larger of the two
PHASE = 3 * 2**10  # tokenizers split a run of digits in threes, and a run of one character in powers of two


def excerpt(text: str, tokens: int, keep_end: bool, count: Callable[[str], int]) -> slice:
    """The whole text, or a part with over `tokens` tokens whose first `tokens`, or last, are those of the whole."""
    length, size = len(text), 0
    if length <= WHOLE:
        return slice(0, length)

    def part(near: int, far: int) -> str:
        return text[max(length - far, 0) : length - near] if keep_end else text[near:far]

    max_chars = max(MAX_CHARS, MAX_CHARS_PER_TOKEN * tokens)
    missing = tokens + MARGIN
    while missing > 0:
        if size >= max_chars:
            raise BadRequest(
                f"The text has over {max_chars} characters for its {'last' if keep_end else 'first'} {tokens} tokens."
            )
        if size + PIECE >= length:
            return slice(0, length)
        missing -= count(part(size, size + PIECE))
        size += PIECE
        if missing <= 0 and size > PIECE:  # a word that two pieces share was counted in both
            missing = tokens + MARGIN - count(part(0, size))
    return slice(_word_start(text, length - size), length) if keep_end else slice(0, size)


def _word_start(text: str, position: int) -> int:
    """A word's tokens depend on where it starts, so a cut moves back to the white space before it."""
    if position <= WHOLE:
        return 0
    reach = text[position - WHOLE : position]
    space = max(reach.rfind(" "), reach.rfind("\n"), 0)
    earlier = reach[:space].rstrip()
    return position - WHOLE + len(earlier) if earlier else position - position % PHASE


def pair_lengths(first: int, second: int, room: int) -> tuple[int, int]:
    """The tokens that each text of a pair keeps under the tokenizers' `longest_first`. The longer gets an odd one."""
    if first + second <= room:
        return first, second
    shorter = min(first, second, room // 2)
    return (room - shorter, shorter) if first > second else (shorter, room - shorter)
