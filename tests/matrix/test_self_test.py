"""The self-test in whole engines on the simulated card: each defect, with each kind of graph and on two ranks."""

import pytest
from vllm import LLM

from tests.support import answers, checkpoints, traffic
from tests.support.engines import SMALL, card_engine, counter, events, replies, tokens
from tests.support.oracle import CAUGHT_BY, greedy
from tests.support.servers import environment, launch
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.scheduling.features import Feature

IN_PROCESS = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
FP16_NOISE = {"CARD_NOISE": str(2**-10)}  # the step between two fp16 numbers, relative to their size
SPOILS = {  # a defect -> cases of tests/support/traffic.py that it gets wrong, if nothing is turned off
    "switch": {"short_between", "long_between", "retry"},
    "long_switch": {"long_between"},
    "reply": {"next_turn", "full_cache"},
    "draft_order": {"drafts"},
    "draft_store": {"drafts"},
    "rewrite": {"drafts"},
    "last_row": {"scored"},
}
ONE_OF_EACH = "long_switch,reply,rewrite,last_row"


def turned_off(llm: LLM):
    """As the scheduler sees it. Each rank must have come to the same."""
    failed = llm.llm_engine.engine_core.engine_core.scheduler.counters.failed_features()
    assert {outcome.failed if outcome else failed for outcome in llm.collective_rpc("self_test_outcome")} == {failed}
    return failed


def serve_traffic(folder, log, env, off, wrong, ranks=1):
    with card_engine(folder, log, "oracle", IN_PROCESS | env, tensor_parallel_size=ranks, **traffic.FLAGS) as llm:
        assert turned_off(llm) == off
        assert traffic.wrong_replies(llm) == wrong
    assert len(events(log, "compile")) == 2 * ranks


@pytest.mark.parametrize("defect", CAUGHT_BY)
def test_a_defect_gives_wrong_replies_without_the_self_test(defect, forked, tiny, card_log):
    env = {"CARD_DEFECTS": defect, "VLLM_SPYRE_SELF_TEST": "0"}
    forked(serve_traffic, tiny("granite"), card_log, env, set(), SPOILS[defect])


@pytest.mark.parametrize("defect", [*CAUGHT_BY, "switch:raise", "reply:nan", "draft_store:raise", "last_row:nan"])
def test_a_defect_is_caught_and_no_reply_is_wrong(defect, forked, tiny, card_log):
    off = {CAUGHT_BY[defect.partition(":")[0]]}
    forked(serve_traffic, tiny("granite"), card_log, {"CARD_DEFECTS": defect}, off, set())


@pytest.mark.parametrize(
    ("env", "off"),
    [
        ({}, set()),
        ({"CARD_DEFECTS": ",".join(CAUGHT_BY)}, set(Feature)),
        ({"CARD_DEFECTS": "switch,rewrite:raise", "CARD_DEFECTIVE_RANK": "1"}, {"prefill_switching", "speculation"}),
    ],
)
def test_two_ranks_agree(env, off, forked, tiny, card_log):
    forked(serve_traffic, tiny("granite"), card_log, env, off, set(), 2)


def start(folder, log, env, off, flags, tolerance=None):
    with card_engine(folder, log, "model", IN_PROCESS | env, **flags) as llm:
        assert turned_off(llm) == off
        if tolerance:
            answers.check_text(llm, folder, tolerance)


@pytest.mark.parametrize(
    ("family", "fp8", "ranks", "defects"),
    [
        ("llama3", False, 2, ""),
        ("llama3", False, 2, ONE_OF_EACH),
        ("llava-next", False, 1, ""),
        ("llava-next", False, 1, "switch,reply,draft_order,last_row"),
        ("granite", True, 1, ""),
        # Random weights attend evenly, so the loss of two drafts moves their logits less than FP8's rounding does.
        ("granite", True, 1, "long_switch,reply,last_row"),
    ],
)
def test_graphs_that_run_with_noise(family, fp8, ranks, defects, forked, tmp_path, card_log):
    """FP8 has a graph of its own, and a vision model's takes embeddings. The oracle stands in for neither."""
    folder = checkpoints.build(family, tmp_path / "model", small=True)
    folder = checkpoints.quantize(folder, tmp_path / "fp8") if fp8 else folder
    off = {CAUGHT_BY[defect] for defect in defects.split(",") if defect}
    tolerance = 0.05 if family == "llama3" else None
    flags = SMALL | {"tensor_parallel_size": ranks}
    forked(start, folder, card_log, FP16_NOISE | {"CARD_DEFECTS": defects}, off, flags, tolerance)


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("defects", "off"), [("", set()), (ONE_OF_EACH, set(Feature))])
def test_real_weights_with_noise(defects, off, forked, card_log):
    flags = {"max_model_len": 256, "max_num_seqs": 4, "max_num_batched_tokens": 128}
    forked(start, checkpoints.SMOL, card_log, FP16_NOISE | {"CARD_DEFECTS": defects}, off, flags)


def serve_one(folder, log, flags):
    with card_engine(folder, log, "oracle", IN_PROCESS, disable_log_stats=False, **flags) as llm:
        scheduler = llm.llm_engine.engine_core.engine_core.scheduler
        pool, counters = scheduler.kv_cache_manager.block_pool, scheduler.counters
        assert not turned_off(llm) and len(events(log, "prefill")) > 2
        assert pool.get_num_free_blocks() == scheduler.limits.blocks - 1
        assert not any(block.block_hash for block in pool.blocks)
        assert not any(counters[name] for name in ("prefill.sum", "decode.sum", "host.sum", "switches", "drafts"))
        assert not counter(llm, "vllm:prompt_tokens") and not counter(llm, "vllm:prefix_cache_queries")
        prompt = tokens(flags["max_model_len"] // 2)
        assert replies(llm, [prompt], max_tokens=len(prompt)) == [greedy(prompt, len(prompt))]


@pytest.mark.parametrize(("length", "seqs", "blocks"), [(2, 1, 2), (64, 1, 2), (128, 2, 4), (512, 4, 36)])
def test_at_the_smallest_limits_too_it_leaves_nothing_behind(length, seqs, blocks, forked, tiny, card_log):
    flags = {"max_model_len": length, "max_num_seqs": seqs, "num_gpu_blocks_override": blocks}
    forked(serve_one, tiny("granite"), card_log, flags | {"max_num_batched_tokens": 64})


def refuse(folder, log):
    with pytest.raises(Refusal, match="not finite"), card_engine(folder, log, env=IN_PROCESS, **SMALL):
        pass


def test_weights_that_overflow_fail_the_start(forked, tmp_path, card_log):
    folder = checkpoints.build("llama", tmp_path / "model", small=True)
    checkpoints.edit_weights(folder, lambda weights: weights["model.layers.0.mlp.down_proj.weight"].mul_(1e6))
    forked(refuse, folder, card_log)


def test_a_rank_that_hangs_ends_the_start_after_the_line_that_names_its_setting(tiny, tmp_path):
    card = {"CARD_DEFECTS": "reply:hang", "CARD_DEFECTIVE_RANK": "0", "CARD_TIME_SCALE": "0"}
    env = environment(card=True, VLLM_SPYRE_FROZEN_SECONDS="10", **card)
    with launch(tiny("granite"), tmp_path / "log", "--max-model-len", "512", "-tp", "2", env=env) as server:
        assert server.process.wait(200) == 1
    log = server.log.read_text()
    assert "VLLM_SPYRE_PREEMPTION=0" in log.rpartition("Self-test: probing")[2] and "has not come back" in log
