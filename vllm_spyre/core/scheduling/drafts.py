"""N-gram speculation: guess that the text goes on as it did where its ending last occurred."""

from collections.abc import Sequence
from dataclasses import dataclass

SURE = 16  # matched tokens, beyond which a longer match says no more
EVEN_ODDS = 4  # before a request has shown its own odds, a match of this length is right half the time
MEMORY = 20  # guesses that an estimate of the odds averages over


@dataclass(frozen=True)
class Speculation:
    tokens: int = 8  # in a draft, at most
    shortest: int = 2  # ending that counts as a match
    longest: int = 4  # ending that is searched for


class Drafter:
    """Guesses for one request, and the odds of each. It learns them from every guess, whether or not that was run."""

    def __init__(self, speculation: Speculation) -> None:
        self.speculation = speculation
        self._text = ""  # a character for each token, so that a search is one call
        self._source: int | None = None  # where the guess for the next token lies
        self._matched = 0  # tokens before it that equal the text's ending
        lengths = [2**power for power in range(SURE.bit_length())]
        self._odds = [length / (length + EVEN_ODDS) for length in lengths]  # for each size of match
        self._tried = [2] * len(lengths)  # the first estimate counts as this many guesses

    def read(self, tokens: Sequence[int]) -> None:
        """`tokens` are all of the request's."""
        known = len(self._text)
        self._text += "".join(map(chr, tokens[known:]))
        for new in self._text[known:]:
            if self._source is None:
                break
            right = self._text[self._source] == new
            self._learn(right)
            self._source, self._matched = (self._source + 1, self._matched + 1) if right else (None, 0)
        if self._source is None and len(self._text) > known:
            self._search()

    def odds(self) -> list[float]:
        """For each token of the guess, the chance that it and all before it are right."""
        chance, chances = 1.0, []
        for depth in range(0 if self._source is None else self.speculation.tokens):
            chance *= self._odds[_size(self._matched + depth)]
            chances.append(chance)
        return chances

    def guess(self, count: int) -> list[int]:
        """A guess that runs into the text's end goes on with itself, as a loop would."""
        if self._source is None:
            return []
        period = len(self._text) - self._source
        return [ord(self._text[self._source + depth % period]) for depth in range(count)]

    def _learn(self, right: bool) -> None:
        size = _size(self._matched)
        self._tried[size] = min(self._tried[size] + 1, MEMORY)
        self._odds[size] += (right - self._odds[size]) / self._tried[size]

    def _search(self) -> None:
        """The latest of the longest matches. It ends no later than a shorter one, so the text is read about once."""
        text, end = self._text, len(self._text) - 1
        for length in range(self.speculation.shortest, self.speculation.longest + 1):
            start = text.rfind(text[-length:], 0, end)
            if start < 0:
                break
            self._source = end = start + length
            self._matched = length
        if self._source is not None:
            while self._matched < min(SURE, self._source) and text[end - 1 - self._matched] == text[-1 - self._matched]:
                self._matched += 1


def _size(matched: int) -> int:
    return min(matched, SURE).bit_length() - 1
