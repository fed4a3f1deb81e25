"""`vllm-spyre verify` on each kind of model and back end, and with each thing that must keep it from passing."""

import os
import sys
import time
from dataclasses import replace
from unittest import mock

import pytest

from tests.support import checkpoints
from tests.support.engines import CARD
from vllm_spyre.adapter.verify import command, reference
from vllm_spyre.core.config import machine
from vllm_spyre.core.verification import Report

SMALL = ["--max-model-len", "320", "--max-num-seqs", "4", "--max-num-batched-tokens", "128"]
CPU = {"VLLM_SPYRE_DYNAMO_BACKEND": "eager"}
ON_CARD = {"VLLM_SPYRE_DYNAMO_BACKEND": "sendnn", "CARD_MODE": "model", "CARD_TIME_SCALE": "0"}
ONE_SHAPE = {"VLLM_SPYRE_WARMUP_PROMPT_LENS": "128", "VLLM_SPYRE_WARMUP_BATCH_SIZES": "4"}
NOISE = {"CARD_NOISE": str(2**-10)}


def verify(folder, flags, env, verdict, said=""):
    os.environ.update(env)
    sys.path.insert(0, str(CARD))
    report = Report()
    command.verify([str(folder), *flags], report)
    text = report.as_text()
    print(text, file=sys.stderr)
    assert report.verdict == verdict and said in text, text
    assert ("SIMULATED" in text) == ("CARD_MODE" in env)
    assert report.steps or verdict != "passed"


@pytest.mark.parametrize("family", checkpoints.CONFIGS)
def test_transformers_loads_each_family(family, forked, tiny):
    forked(verify, tiny(family), [*SMALL, "--dtype", "float32"], CPU, "passed")


@pytest.mark.parametrize("env", [CPU, ON_CARD | ONE_SHAPE | NOISE], ids=["cpu", "card"])
@pytest.mark.parametrize("family", ["bert", "roberta", "qwen3-embedder", "bert-reranker", "xlm-reranker"])
def test_pooling(family, env, forked, tiny):
    forked(verify, tiny(family), [], env, "passed")


@pytest.mark.parametrize(
    ("family", "scheme", "ranks", "env"),
    [
        ("granite", None, 2, ON_CARD),
        ("llava-next", None, 1, ON_CARD),
        ("granite", "channel", 1, ON_CARD),
        ("llama3", "tensor", 2, CPU),
        ("mistral3", "weights", 1, CPU),
        ("granite", "int8", 1, CPU),
    ],
)
def test_ranks_images_and_quantization(family, scheme, ranks, env, forked, tiny, tmp_path):
    folder = checkpoints.quantize(tiny(family), tmp_path / "fp8", scheme=scheme) if scheme else tiny(family)
    forked(verify, folder, [*SMALL, "-tp", str(ranks)], env, "passed")


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("model", "flags", "env"),
    [
        (checkpoints.SMOL, SMALL, ON_CARD | NOISE),
        (checkpoints.SMOL, [*SMALL, "--dtype", "bfloat16"], CPU),
        (checkpoints.SMOL, [*SMALL, "--quantization", "int8"], CPU),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", ["--quantization", "int8"], CPU),
        ("sentence-transformers/all-MiniLM-L6-v2", [], ON_CARD | ONE_SHAPE | NOISE),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", [], ON_CARD | ONE_SHAPE | NOISE),
    ],
)
def test_real_weights(model, flags, env, forked):
    forked(verify, model, flags, env, "passed")


@pytest.mark.parametrize(
    "flags",
    [
        ["--max-model-len", "2", "--max-num-seqs", "1"],
        [*SMALL, "--max-logprobs", "0", "--logprobs-mode", "processed_logits", "--no-enable-prefix-caching"],
    ],
)
def test_flags_that_get_in_its_way(flags, forked, tiny):
    forked(verify, tiny("llama"), flags, CPU | {"VLLM_SPYRE_PROMPT_LOGPROBS": "0"}, "passed")


@pytest.mark.parametrize(
    ("env", "verdict", "said"),
    [
        ({"CARD_DEFECTS": "reply"}, "failed", "A server turns it off, as does VLLM_SPYRE_PREEMPTION=0"),
        ({"CARD_DEFECTS": "draft_order:raise"}, "failed", "The answers are right with those features off"),
        ({"CARD_DEFECTS": "reply", "VLLM_SPYRE_PREEMPTION": "0"}, "passed", "preemption was not probed"),
        ({"CARD_DEFECTS": "reply", "VLLM_SPYRE_SELF_TEST": "0"}, "failed", "fail    answers   The long one's next"),
        ({"CARD_DEFECTS": "batch:nan"}, "failed", "It stopped: The self-test's logits are not finite"),
        ({"VLLM_SPYRE_SELF_TEST": "0"}, "incomplete", "It was skipped"),
    ],
)
def test_a_card_with_a_defect(env, verdict, said, forked, tiny):
    forked(verify, tiny("llama"), SMALL, ON_CARD | env, verdict, said)


@pytest.mark.parametrize("family", ["bert", "bert-reranker"])
def test_wrong_vectors_and_scores_fail(family, forked, tiny):
    forked(verify, tiny(family), [], ON_CARD | ONE_SHAPE | {"CARD_NOISE": "0.5"}, "failed", "fail    answers")


def verify_on_a_small_host(folder, share, verdict, said):
    """`share` is what is free, of the memory that the weights take in fp32."""
    weights = 2 * (folder / "model.safetensors").stat().st_size
    host = replace(machine.inspect({}), memory=int(reference.PROCESS_BYTES + share * weights))
    with mock.patch.object(command, "machine", mock.Mock(inspect=lambda _: host)):
        verify(folder, SMALL, CPU, verdict, said)


@pytest.mark.parametrize(
    ("share", "verdict", "said"), [(0.9, "passed", "transformers' in bfloat16"), (0.4, "incomplete", "GiB of memory")]
)
def test_a_reference_that_needs_much_memory(share, verdict, said, forked, tiny):
    forked(verify_on_a_small_host, tiny("llama"), share, verdict, said)


def verify_on_a_slow_host(folder):
    with mock.patch.object(reference, "_load", lambda *_: time.sleep(999)):
        env = CPU | {"VLLM_SPYRE_REFERENCE_SECONDS": "1"}
        verify(folder, SMALL, env, "incomplete", "7 of 7 were not compared with transformers: it gave no result")


def test_a_reference_that_needs_much_time(forked, tiny):
    forked(verify_on_a_slow_host, tiny("llama"))


def test_random_weights_have_no_reference(forked, tiny):
    forked(verify, tiny("llama"), [*SMALL, "--load-format", "dummy"], ON_CARD, "incomplete", "no weights to compare")
