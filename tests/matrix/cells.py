"""The cells of the matrix, and what each must do: give transformers' answer, or be refused."""

from itertools import combinations, product
from typing import NamedTuple

from tests.support.fields import HONOURED

FAMILIES = {  # a tiny checkpoint -> (its task, its row in docs/models.md)
    "llama3": ("text", "Llama"),
    "granite": ("text", "Granite 3"),
    "granite4": ("text", "Granite 4, dense"),
    "granite-swa": ("text", "Granite SWA"),
    "mistral": ("text", "Mistral"),
    "ministral3": ("text", "Ministral 3"),
    "qwen2": ("text", "Qwen2, Qwen2.5"),
    "qwen3": ("text", "Qwen3"),
    "gpt-bigcode": ("text", "GPT-BigCode"),
    "llava-next": ("images", "Granite Vision (LLaVA-NeXT)"),
    "mistral3": ("images", "Mistral 3"),
    "mistral3-yarn": ("images", "Mistral 3"),
    "qwen3-embedder": ("embeddings", "Qwen3"),
}
OTHER = "Any other text encoder"
ENCODERS = dict.fromkeys(("bert", "roberta", "xlm-roberta"), "BERT, RoBERTa, XLM-RoBERTa")
ENCODERS |= {"distilbert": "DistilBERT, ModernBERT", "modernbert": "DistilBERT, ModernBERT", "mpnet": OTHER}
for name, row in ENCODERS.items():
    FAMILIES[name] = ("embeddings", row)
    FAMILIES[f"{name.removesuffix('-roberta')}-reranker"] = ("scores", row)
    FAMILIES[f"{name}-tagger"] = ("tags", row)
UNQUANTIZED = "16-bit"
TO_INT8 = "to-int8"  # a 16-bit checkpoint, with --quantization int8
FORMATS = (UNQUANTIZED, TO_INT8, "int8", "channel", "tensor", "weights")  # the last four are SCHEMES of checkpoints.py
RANKS = (1, 2)
BACKENDS = ("float32", "bfloat16", "card")  # the CPU in either precision, or the simulated card
POOLING = ("embeddings", "scores", "tags")
LOGPROBS = {"float32": 1e-3, "bfloat16": 0.1, "card": 0.02}
POOLED = {"float32": 1e-4, "bfloat16": 0.02, "card": 5e-3}
# The card rounds its cache to FP8, and most often its activations, which the reference does not. Granite's
# multipliers damp that error, and a wrong scale's too.
CARD_FP8, CARD_FP8_GRANITE = 0.6, 0.2
INT8, INT8_POOLED = 0.3, 0.05


class Cell(NamedTuple):
    family: str
    format: str
    ranks: int
    backend: str
    variant: str = ""  # how its folder differs from the usual one: see folders.py

    def __str__(self):
        return "-".join(str(value) for value in self if value)

    @property
    def task(self):
        return FAMILIES[self.family][0]

    @property
    def is_int8(self):
        return self.format in (TO_INT8, "int8")

    @property
    def tolerance(self):
        if self.is_int8:
            return INT8_POOLED if self.task in POOLING else INT8
        if self.task in POOLING:
            return POOLED[self.backend]
        if self.backend == "card" and self.format != UNQUANTIZED:
            return CARD_FP8_GRANITE if self.family.startswith(("granite", "llava")) else CARD_FP8
        return LOGPROBS[self.backend]

    @property
    def refusal(self):
        """What its refusal says, or None if it is served."""
        if self.variant == "not-causal":
            return "is_causal=False"
        if self.task in POOLING and self.format not in (UNQUANTIZED, TO_INT8):
            return f"in {'int8' if self.is_int8 else 'FP8'} cannot be used for pooling"
        if self.task in POOLING and self.ranks > 1:
            return "--tensor-parallel-size is not supported for pooling"
        if self.is_int8 and self.backend == "card":
            return "int8.* is not supported on a Spyre card"
        if FAMILIES[self.family][1] == OTHER and self.backend == "card":
            return "A card takes the encoders .* Serve it on the CPU"
        return None


def _both(family, format, ranks=1, variant=""):
    return [Cell(family, format, ranks, backend, variant) for backend in ("float32", "card")]


PRODUCT = [Cell(*values) for values in product(FAMILIES, FORMATS, RANKS, BACKENDS)]
# Cells that have been wrong, or that the product's axes do not reach. Every run has them.
KNOWN = [
    *_both("granite", "weights", ranks=2),
    *_both("granite", "tensor-token"),
    *_both("granite", "channel", variant="frozen"),
    *_both("mistral", "channel", variant="uncompressed"),
    *_both("llama3", "channel", ranks=2, variant="ignored-layers"),
    *_both("llava-next", "channel", variant="quantized-tower"),
    *_both("mistral3", "tensor", variant="quantized-tower"),
    *_both("llama3", UNQUANTIZED, ranks=2, variant="odd-width"),
    *_both("llama3", UNQUANTIZED, variant="default-rope"),
    *_both("qwen3", UNQUANTIZED, variant="yarn"),
    *_both("qwen3", UNQUANTIZED, variant="not-causal"),
    Cell("mistral", "int8", 1, "float32", "uncompressed"),
    Cell("llama3", "int8", 2, "float32", "ignored-layers"),
    Cell("llava-next", "int8", 1, "float32", "quantized-tower"),
    Cell("granite-swa", "channel", 1, "card"),
    Cell("gpt-bigcode", "channel-static", 2, "card"),
    Cell("llama3", "tensor-weights", 2, "card"),
    Cell("llama3", "weights", 1, "card", "fp32-scales"),
    Cell("granite", "channel", 2, "card", "fp32-scales"),
    *(Cell(family, UNQUANTIZED, 1, "card", "every-field") for family in HONOURED),
]


def pairs(cell):
    """Of values on two axes. A refused cell runs no model, so it covers no pair for a served one."""
    return {(cell.refusal is None, *pair) for pair in combinations(enumerate(cell[:4]), 2)}


def cover_of_pairs():
    """Greedily: the cell with the most pairs that are still uncovered, until there are none."""
    left = set().union(*map(pairs, PRODUCT))
    chosen = []
    while left:
        chosen.append(max(PRODUCT, key=lambda cell: len(pairs(cell) & left)))
        left -= pairs(chosen[-1])
    return chosen


def cells(cover):
    return list(dict.fromkeys([*{"all": lambda: PRODUCT, "pairs": cover_of_pairs}[cover](), *KNOWN]))
