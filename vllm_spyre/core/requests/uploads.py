"""Bound the total of the request bodies that the server holds, from their first byte to the end of their reply."""

from collections.abc import Callable

SMALL = 2**16  # bytes; such a body costs little beside its connection, so it is never counted or turned away


class Busy(Exception):
    """There is no room for the body now."""


class Uploads:
    def __init__(self, room: int) -> None:
        self._room = room
        self._sizes: dict[object, int] = {}
        self._arriving: dict[object, Callable[[], None]] = {}  # how to drop each, the longest silent first

    def hold(self, body: object, size: int, drop: Callable[[], None] | None = None) -> None:
        """`drop` is given while more is to come. Stalled uploads make way, so they lock nobody out."""
        self.release(body)
        if size <= SMALL:
            return
        while size > self._room:
            if not self._arriving:
                raise Busy
            stalest = next(iter(self._arriving))
            self._arriving[stalest]()
            self.release(stalest)
        self._room -= size
        self._sizes[body] = size
        if drop:
            self._arriving[body] = drop

    def release(self, body: object) -> None:
        self._room += self._sizes.pop(body, 0)
        self._arriving.pop(body, None)
