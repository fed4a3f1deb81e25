"""N-gram speculation: guess that the text goes on as it did where its ending last occurred."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

SIZE = array("I").itemsize


@dataclass(frozen=True)
class Speculation:
    tokens: int  # in a draft, at most
    shortest: int  # ending that counts as a match
    longest: int


class Drafter:
    """Guesses for one request. After a miss it keeps its guesses back until one comes true, so misses cost little."""

    def __init__(self, speculation: Speculation) -> None:
        self.speculation = speculation
        self._text = bytearray()
        self._guess: list[int] = []
        self._credit = speculation.tokens

    def draft(self, tokens: Sequence[int]) -> list[int]:
        if new := tokens[len(self._text) // SIZE :]:
            if self._guess:
                right = new[0] == self._guess[0]
                self._credit = min(max(2 * self._credit, 2), self.speculation.tokens) if right else 0
            self._text += array("I", new)
            start = self._continuation(len(tokens))
            self._guess = [] if start is None else list(tokens[start : start + self.speculation.tokens])
        return self._guess[: self._credit]

    def _continuation(self, length: int) -> int | None:
        for count in range(min(self.speculation.longest, length - 1), self.speculation.shortest - 1, -1):
            ending, stop = self._text[-count * SIZE :], (length - 1) * SIZE
            while (at := self._text.rfind(ending, 0, stop)) >= 0:
                if at % SIZE == 0:
                    return at // SIZE + count
                stop = at + len(ending) - 1  # the bytes matched across tokens
        return None
