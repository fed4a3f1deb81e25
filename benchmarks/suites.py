"""What is measured, on which model and limits, and against whom."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from . import Figures, cpu, pooling, speculation, start
from .client import Server

OURS, NGRAM, IBM = "spyre", "spyre-ngram", "ibm"
LLAMA_CPP = ("llama.cpp-f32", "llama.cpp-bf16")
SERVERS = (OURS, NGRAM, IBM, *LLAMA_CPP)
THIN_GRANITE = "thin-granite"  # made by tests/card/make_model.py
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Suite:
    title: str
    model: str
    workloads: tuple[str, ...]
    measure: Callable[[Server, str, int], Figures]  # server, workload, seed; the first figure is the headline
    servers: tuple[str, ...] = (OURS, IBM, *LLAMA_CPP)
    limits: tuple[int, int] | None = (2048, 8)  # context and sequences, for the card and for the peers
    prefill_scale: float | None = None  # set for the simulated card only
    restarts: bool = False  # a new server for each run, after one start that fills the caches

    @property
    def simulated(self) -> bool:
        return self.prefill_scale is not None


def measure_card(server: Server, name: str, seed: int, prefill_scale: float) -> Figures:
    from . import card  # imports torch; pages shared with this process would lower our server's PSS

    return card.measure(server, name, seed, prefill_scale)


def card_suite(title: str, scale: float) -> Suite:
    workloads = ("greedy", "chat", "tuned", "mixed", "open")
    measure = partial(measure_card, prefill_scale=scale)
    return Suite(title, THIN_GRANITE, workloads, measure, (OURS, IBM), (32768, 32), scale)


def pooling_suite(title: str, model: str, workload: str) -> Suite:
    return Suite(title, model, (workload,), pooling.measure, (OURS, IBM), limits=None)


CPU = Suite("CPU", SMOLLM, ("single", "chat", "rag"), cpu.measure)

# Run in this order: "start" must come before the card suites import torch.
SUITES = {
    "start": Suite("Start on the CPU", SMOLLM, ("start",), start.measure, restarts=True),
    "card": card_suite("Simulated card", 1),
    "card-half": card_suite("Simulated card, prefill at half the cost", 0.5),
    "card-double": card_suite("Simulated card, prefill at twice the cost", 2),
    "cpu": CPU,
    "cpu-granite": replace(CPU, model="ibm-granite/granite-4.0-350m"),
    "cpu-long": replace(CPU, title="CPU, an 8,000-token prompt", workloads=("long",), limits=(8192, 2)),
    "embed": pooling_suite("Embeddings on the CPU", "sentence-transformers/all-MiniLM-L6-v2", "embed"),
    "rerank": pooling_suite("Rerank on the CPU", "cross-encoder/ms-marco-MiniLM-L6-v2", "rerank"),
    "speculation": Suite(
        "N-gram speculation on the CPU", SMOLLM, ("copy", "miss", "digits"), speculation.measure, (OURS, NGRAM)
    ),
}
