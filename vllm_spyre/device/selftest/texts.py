"""Made-up texts. A model copies what repeats, so a repeat makes its logits rest on the slots that a probe is about."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from vllm_spyre.core.scheduling.limits import BLOCK

ECHO = 24  # tokens
PHRASE = 3


class Text(NamedTuple):
    """The reply is fixed too, so that each way is fed the same tokens whatever it would have sampled."""

    name: str
    tokens: list[int]
    prompt: int  # its length


def echoing(name: str, prompt: int, length: int, vocabulary: int, start: Sequence[int] = ()) -> Text:
    """It ends by repeating the end of its first block, however far back that is."""
    tokens = [*start, *_random(name, length - len(start), vocabulary)]
    echo = min(ECHO, length // 2, length - len(start))
    source_end = min(BLOCK - 1, length - echo)
    tokens[length - echo :] = tokens[source_end - echo : source_end]
    return Text(name, tokens, prompt)


def stammering(name: str, prompt: int, length: int, vocabulary: int) -> Text:
    """It says each phrase twice. The reply begins a new one, so its repeat rests on the reply's own slots alone."""
    tokens = _random(name, length, vocabulary)
    for position in range(PHRASE, length):
        if (position - prompt) // PHRASE % 2:
            tokens[position] = tokens[position - PHRASE]
    return Text(name, tokens, prompt)


def _random(seed: str, count: int, vocabulary: int) -> list[int]:
    ordinary = range(1 + vocabulary // 50, 2 + vocabulary // 5)  # bytes and special tokens lie at either end
    return random.Random(seed).choices(ordinary, k=count)
