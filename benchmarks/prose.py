"""English text for workloads in which the words matter. The licence is at hand in every checkout."""

import random

from . import ROOT

WORDS = (ROOT / "LICENSE").read_text().split()


def passage(rng: random.Random, words: int) -> str:
    start = rng.randrange(len(WORDS) - words)
    return " ".join(WORDS[start : start + words])
