"""What is measured, on which model and limits, and against whom."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from . import Figures, cpu, fairness, features, perplexity, pooling, speculation, start, vllm_bench
from .client import Server
from .crowding import busy_neighbour, quota

OURS, NO_DRAFTS, INT8, BF16, OFFLINE = "spyre", "spyre-no-drafts", "spyre-int8", "spyre-bf16", "spyre-llm"
IBM, TRANSFORMERS = "ibm", "transformers"
LLAMA_CPP = LLAMA_BF16, LLAMA_Q8, LLAMA_Q4 = ("llama.cpp-bf16", "llama.cpp-q8_0", "llama.cpp-q4_0")
RUNTIMES = ("onnxruntime", "openvino")
SERVERS = (OURS, NO_DRAFTS, INT8, BF16, OFFLINE, IBM, *LLAMA_CPP, *RUNTIMES, TRANSFORMERS)
THIN_GRANITE = "thin-granite"  # made by tests/card/make_model.py
TINY = "tiny-"  # before the name of one of the tests' checkpoints
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE_2B = "ibm-granite/granite-3.3-2b-instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BERT = "google-bert/bert-base-uncased"
MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"


@dataclass(frozen=True)
class Suite:
    title: str
    model: str
    workloads: tuple[str, ...]
    measure: Callable[[Server, str, int], Figures]  # server, workload, seed; the first figure is the headline
    servers: tuple[str, ...] = (OURS, LLAMA_BF16)
    limits: tuple[int, int] | None = (2048, 8)  # context and sequences, for the card and for the peers
    card: dict[str, str] | None = None  # the simulated card's variables; None on the CPU
    flags: list[str] = field(default_factory=list)
    restarts: bool = False  # a new server for each run, after one start that fills the caches
    crowding: Callable[[], AbstractContextManager[None]] = nullcontext  # lasts from a server's start to its end

    @property
    def simulated(self) -> bool:
        return self.card is not None


def measure_card(server: Server, name: str, seed: int, variables: dict[str, str]) -> Figures:
    from . import card  # imports torch; pages shared with this process would lower our server's PSS

    return card.measure(server, name, seed, variables)


def card_suite(title: str, **variables: str) -> Suite:
    workloads = ("greedy", "chat", "tuned", "mixed", "open", "spread")
    measure, flags = partial(measure_card, variables=variables), ["--num-gpu-blocks-override=8192"]
    return Suite(f"Simulated card{title}", THIN_GRANITE, workloads, measure, (OURS, IBM), (32768, 32), variables, flags)


def pooling_suite(title: str, model: str, workloads: str, fraction: float = 1) -> Suite:
    measure, servers = partial(pooling.measure, fraction=fraction), (OURS, INT8, BF16, OFFLINE, *RUNTIMES)
    return Suite(title, model, tuple(workloads.split()), measure, servers, limits=None)


def encoder_suite(model: str, workload: str) -> Suite:
    return replace(pooling_suite("Encoders on the CPU", model, workload, fraction=0.25), servers=(OURS, TRANSFORMERS))


def on_card(title: str, workloads: str, measure: Callable[[Server, str, int], Figures], **changes: Any) -> Suite:
    changes = {"servers": (OURS,)} | changes
    return replace(card_suite(f", {title}"), workloads=tuple(workloads.split()), measure=measure, **changes)


def on_cpu(title: str, workloads: str, **changes: Any) -> Suite:
    return replace(Suite(f"CPU, {title}", SMOLLM, tuple(workloads.split()), cpu.measure), **changes)


DRAFTING = (OURS, NO_DRAFTS)
CPU = Suite("CPU", SMOLLM, ("single", "chat", "rag"), cpu.measure, (*DRAFTING, INT8, *LLAMA_CPP))
LARGE = replace(CPU, model=GRANITE_2B, workloads=("single", "chat"))
START = Suite("Start on the CPU", SMOLLM, ("start",), start.measure, (OURS, IBM, LLAMA_BF16), restarts=True)

# Run in this order: "start" must come before the card suites import torch.
SUITES = {
    "start": START,
    "start-neighbour": replace(START, title="Start beside a busy process", servers=(OURS,), crowding=busy_neighbour),
    "card": card_suite(""),
    "card-half": card_suite(", prefill at half the cost", CARD_PREFILL_SCALE="0.5"),
    "card-double": card_suite(", prefill at twice the cost", CARD_PREFILL_SCALE="2"),
    "card-width-8": card_suite(", 8 ms for 1,000 slots of a prefill's width", CARD_PREFILL_SLOT_MS="8"),
    "card-width-60": card_suite(", 60 ms for 1,000 slots of a prefill's width", CARD_PREFILL_SLOT_MS="60"),
    "card-decode-half": card_suite(", decode at half the fixed cost", CARD_DECODE_SCALE="0.5"),
    "card-decode-double": card_suite(", decode at twice the fixed cost", CARD_DECODE_SCALE="2"),
    "card-ranks": replace(card_suite(", two ranks"), flags=["--num-gpu-blocks-override=8192", "-tp", "2"]),
    "card-fairness": on_card("fairness", "beside-5000 beside-30000 behind-batch", fairness.measure),
    "card-replay": on_card(
        "drafts on a given text",
        "prose-500 prose-8000 digits-500 digits-8000 quote-500 quote-8000",
        speculation.replay,
        servers=DRAFTING,
        flags=["--num-gpu-blocks-override=8192", "--logits-processors=benchmarks.replay:Replay"],
    ),
    "card-speculation": on_card(
        "drafts with real weights",
        "copy miss",
        partial(speculation.measure, requests=1),  # a step takes seconds, and card time does not vary
        model=SMOLLM,
        servers=(*DRAFTING, IBM),
        limits=(512, 8),
        # The host needs a second to compute 8 rows. Unless the modelled time hides that, drafts are measured as dear.
        card={"CARD_MODE": "model", "CARD_TIME_SCALE": "30", "VLLM_SPYRE_SELF_TEST": "0"},
        flags=["--num-gpu-blocks-override=72"],  # IBM's plugin refuses fewer; each layer copies them all
    ),
    "card-scoring": on_card("prompt logprobs", "score", features.measure),
    "card-images": on_card("images", "images", features.measure, model=TINY + "llava-next", limits=(1024, 8), flags=[]),
    "card-embed": on_card(
        "embeddings", "embed", pooling.measure, model=TINY + "roberta", servers=(OURS, IBM), limits=None, flags=[]
    ),
    "cpu": CPU,
    "cpu-granite": replace(CPU, model="ibm-granite/granite-4.0-350m"),
    # A suite's servers are up at once, and all six would not fit in 24 GB.
    "cpu-2b": replace(LARGE, servers=(*DRAFTING, LLAMA_BF16)),
    "cpu-2b-int8": replace(LARGE, title="CPU, 8 bits and fewer", servers=(INT8, LLAMA_Q8, LLAMA_Q4)),
    "cpu-long": on_cpu("an 8,000-token prompt", "long", limits=(8192, 2)),
    "cpu-json": on_cpu("structured output", "json"),
    "cpu-crowd": on_cpu("32 clients", "crowd", servers=(OURS, OFFLINE, LLAMA_BF16), limits=(512, 32)),
    "cpu-vllm-bench": on_cpu("vllm bench serve", "random", measure=vllm_bench.measure),
    "cpu-neighbour": on_cpu("beside a busy process", "single chat", servers=(NO_DRAFTS,), crowding=busy_neighbour),
    "cpu-quota-50": on_cpu("half the machine", "single chat", servers=(NO_DRAFTS,), crowding=partial(quota, 0.5)),
    "cpu-quota-75": on_cpu("three quarters of it", "single chat", servers=(NO_DRAFTS,), crowding=partial(quota, 0.75)),
    "cpu-fairness": Suite("CPU, fairness", SMOLLM, ("behind-batch",), fairness.measure, (OURS,)),
    "perplexity": Suite("Perplexity on the CPU", GRANITE_2B, ("perplexity",), perplexity.measure, (OURS, INT8)),
    "embed": pooling_suite("Embeddings on the CPU", MINILM, "embed embed-query"),
    "embed-large": pooling_suite("Embeddings on the CPU", BERT, "embed embed-query embed-512", fraction=0.2),
    "embed-neighbour": replace(
        pooling_suite("Embeddings beside a busy process", MINILM, "embed"), servers=(OURS,), crowding=busy_neighbour
    ),
    "embed-fairness": Suite("Embeddings, fairness", MINILM, ("behind-inputs",), fairness.measure, (OURS,), None),
    "rerank": pooling_suite("Rerank on the CPU", MARCO, "rerank rerank-query rerank-512"),
    "modernbert": encoder_suite("ibm-granite/granite-embedding-small-english-r2", "embed"),
    "mpnet": encoder_suite("sentence-transformers/all-mpnet-base-v2", "embed"),
    "sentiment": encoder_suite("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "classify"),
    "ner": encoder_suite("dslim/bert-base-NER", "token_classify"),
    "speculation": Suite(
        "N-gram speculation on the CPU", SMOLLM, ("copy", "miss", "digits"), speculation.measure, DRAFTING
    ),
}
