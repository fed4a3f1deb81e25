"""Tell the operator what start-up is doing, and for how long. A compile can take an hour."""

import logging
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

logger = logging.getLogger("vllm.spyre")

REMINDER_S = 30

Item = TypeVar("Item")

_under_way: list[str] = []  # outermost first


@contextmanager
def phase(doing: str) -> Iterator[None]:
    began, ended = time.monotonic(), threading.Event()

    def remind() -> None:
        while not ended.wait(REMINDER_S):
            if _under_way[-1] == doing:  # else a phase inside it speaks
                logger.info("%s: %.0f s so far.", doing, time.monotonic() - began)

    logger.info("%s.", doing)
    _under_way.append(doing)
    reminder = threading.Thread(target=remind, daemon=True)
    reminder.start()
    try:
        yield
    finally:
        ended.set()
        reminder.join()  # the engine is forked later
        _under_way.pop()
    logger.info("%s took %.1f s.", doing, time.monotonic() - began)


def bar(items: Collection[Item], unit: str, shown: bool = True) -> Iterable[Item]:
    """A progress bar, if standard error is a terminal."""
    return tqdm(items, unit=unit, leave=False, disable=None) if shown else items
