"""Prompts: random tokens, and English where the words matter. The licence and Python's help are at hand everywhere."""

import random
from pydoc_data.topics import topics

from . import ROOT

WORDS = (ROOT / "LICENSE").read_text().split()


def tokens(rng: random.Random, count: int) -> list[int]:
    return [rng.randrange(1000, 30000) for _ in range(count)]


def passage(rng: random.Random, words: int) -> str:
    start = rng.randrange(len(WORDS) - words)
    return " ".join(WORDS[start : start + words])


def manual(rng: random.Random, words: int) -> str:
    """Longer than the licence, with code and tables."""
    whole = " ".join(dict.fromkeys(topics.values())).split()
    start = rng.randrange(len(whole) - words)
    return " ".join(whole[start : start + words])
