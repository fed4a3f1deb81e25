"""The self-test, against the simulated card's rules, oracle and defects. With no graph to trace, a run is quick."""

import logging
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.oracle import CAUGHT_BY, defects, memory, rules
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.scheduling import costs, geometry
from vllm_spyre.core.scheduling.features import Feature
from vllm_spyre.core.scheduling.limits import BLOCK, Limits
from vllm_spyre.device.ranks import Poll
from vllm_spyre.device.selftest import driver, judge, timing

ALL = frozenset(Feature)
FULL = Limits(32768, 32, chunk=512, rows=32, max_batch_context=131072, blocks=8192, padded=True)
ONE_CARD = Limits(8192, 4, chunk=512, rows=4, max_batch_context=32768, blocks=516, padded=True)
SMALL = Limits(256, 4, chunk=128, rows=4, max_batch_context=1024, blocks=20, padded=True)
INPUTS = ("token_ids", "position_ids", "slot_mapping", "block_table", "current_tkv_mask", "left_padded_prompt_mask")
VOCABULARY = 100


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


class Card:
    """A Decoder whose logits are drawn from the oracle's hash. Its clock is the card's modelled time."""

    embedding = torch.nn.Embedding(VOCABULARY, 1)

    def __init__(self, limits, setting="", noise=0.0, spoil=lambda card, step, logits: logits):
        self.limits, self.noise, self.spoil = limits, noise, spoil
        self.defects, self.steps, self.ms = defects.Defects(setting), [], 0.0
        self.cache, self.damaged = memory.Cache(limits.blocks), memory.DamagedCache(limits.blocks)
        self.random, self.wedged = np.random.default_rng(0), False

    def run(self, spans, embed):
        limits, decoding = self.limits, spans[0].decoding
        assert max(span.end for span in spans) <= limits.max_model_len
        padded = (
            geometry.decode_inputs(spans, limits.min_rows)
            if decoding
            else geometry.prefill_inputs(*spans, limits.chunk)
        )
        context, batch = geometry.compiled_max_len(limits), max(limits.rows, limits.min_rows)
        compiled = rules.Limits(limits.chunk, context, batch, limits.max_batch_context, limits.blocks)
        step = rules.check(dict(zip(INPUTS, map(torch.tensor, vars(padded).values()))), compiled)
        self.cache.apply(step)
        self.steps.append(step)
        self.ms += rules.cost_ms(*step.slots.shape, step.table.shape[1] * BLOCK, rules.Costs())

        damage = self.defects.damage(step)
        self.wedged |= "wedge" in damage.effects
        if self.wedged or "raise" in damage.effects:
            raise RuntimeError("refused")
        winners = self.damaged.apply(step, damage)
        logits = 3 * np.sin(winners[..., None] * np.arange(1.0, VOCABULARY + 1) ** 2)
        logits += self.noise * self.random.standard_normal(logits.shape)
        if "nan" in damage.effects or damage.blank:
            logits[damage.rows] = np.nan if "nan" in damage.effects else 0
        logits = torch.from_numpy(self.spoil(self, step, logits)).float()
        if decoding:
            return logits[: sum(span.logits for span in spans), 0]
        return logits[0, geometry.prefill_logits(spans[0])]

    def driver(self):
        return driver.Driver(self, self.limits, None, Poll(1))

    def test(self, features=ALL):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(driver, "time", type("Clock", (), {"perf_counter": lambda: self.ms / 1e3}))
            return judge.run(self.driver(), features)


@st.composite
def any_limits(draw):
    """Down to the least that start-up accepts."""
    length = draw(st.sampled_from([1, 2, 7, 20, 21, 63, 64, 65, 66, 67, 128, 129, 130, 200, 512, 513, 600, 1500]))
    seqs, min_rows = draw(st.sampled_from([1, 2, 3, 8])), draw(st.sampled_from([1, 2]))
    volume = geometry.width(length) * max(min_rows, draw(st.sampled_from([1, 2, 8])))
    blocks = geometry.blocks_for(length) + 1 + draw(st.sampled_from([0, 1, 2, 5, 40]))
    return Limits(length, seqs, draw(st.sampled_from([64, 128, 512])), seqs, volume, blocks, True, min_rows)


@pytest.mark.parametrize("limits", [FULL, ONE_CARD, replace(FULL, min_rows=2)])
def test_a_good_card_passes_in_under_five_seconds_and_shows_its_costs(limits):
    card = Card(limits)
    outcome = card.test()
    assert not outcome.failed and outcome.warning() is None and outcome.verdicts.keys() == ALL
    assert card.ms < 5000
    fixed, per_row, per_slot = costs.fit(outcome.timings)
    assert (1e3 * fixed, 1e3 * per_slot) == pytest.approx((rules.DECODE_MS, rules.DECODE_MS_PER_SLOT), rel=0.01)
    assert per_row < 1e-5


@settings(max_examples=25)
@given(any_limits())
def test_it_keeps_the_cards_rules_at_any_limits(limits):
    outcome = Card(limits).test()
    assert outcome.plain.passed and not outcome.failed, outcome
    surveyed = timing.survey_decoder(Card(limits).driver())
    assert max(step.width for step in surveyed) == geometry.width(limits.max_model_len)


@settings(max_examples=60)
@given(any_limits(), st.sampled_from(sorted(CAUGHT_BY)))
def test_a_defect_is_caught_at_any_limits_that_let_a_request_meet_it(limits, defect):
    length, two_chunks, room = limits.max_model_len, limits.chunk // BLOCK + 1, limits.blocks - 1
    switches = limits.max_num_seqs > 1 and length > limits.chunk
    drafts = length > 3 and min(limits.rows, limits.max_batch_context // BLOCK) > 1
    meets = {
        "prefill_switching": switches and room > two_chunks * (2 if defect == "long_switch" else 1),
        "preemption": length > BLOCK,
        "speculation": drafts,
        "prompt_logprobs": length > 1,
    }
    failed = Card(limits, defect).test().failed
    assert failed <= {CAUGHT_BY[defect]}
    assert failed or not meets[CAUGHT_BY[defect]]


@pytest.mark.parametrize("names", [*combinations(CAUGHT_BY, 2), tuple(CAUGHT_BY)], ids="+".join)
def test_no_defect_hides_another(names):
    assert Card(SMALL, ",".join(names), noise=0.001).test().failed == {CAUGHT_BY[name] for name in names}


@pytest.mark.parametrize("defect", ["switch", "reply", "draft_order", "rewrite"])
@pytest.mark.parametrize(("effect", "cause"), [("raise", "raised 'refused'"), ("nan", "not finite")])
def test_a_probe_that_raises_or_is_not_finite_turns_its_way_off(defect, effect, cause):
    outcome = Card(SMALL, f"{defect}:{effect}").test()
    assert outcome.failed == {CAUGHT_BY[defect]} and cause in outcome.warning()


def test_the_blocks_that_may_hold_a_nan_are_overwritten():
    card = Card(SMALL, "draft_order:nan")
    card.test(frozenset({Feature.SPECULATION}))
    last = max(index for index, step in enumerate(card.steps) if step.kind == "decode")
    rewritten = {slot for step in card.steps[last + 1 :] for slot in step.slots.flat}
    assert {*card.steps[last].slots.flat, *range(BLOCK)} <= rewritten


def test_a_probe_that_wedges_the_card_names_its_setting():
    with pytest.raises(Refusal, match="Set VLLM_SPYRE_PREEMPTION=0"):
        Card(SMALL, "reply:wedge").test()


def test_a_way_that_is_off_is_not_probed_and_each_other_is_announced(caplog, monkeypatch):
    monkeypatch.setattr(judge.logger, "handlers", [caplog.handler])
    with caplog.at_level(logging.INFO, judge.logger.name):
        outcome = Card(SMALL, "reply:wedge,switch:wedge").test(ALL - {Feature.PREEMPTION, Feature.PREFILL_SWITCHING})
    assert not outcome.failed
    named = dict.fromkeys(message.split()[-1] for message in caplog.messages)
    assert list(named) == [f"VLLM_SPYRE_{name}=0." for name in ("SELF_TEST", "SPECULATION", "PROMPT_LOGPROBS")]


def test_logits_that_are_not_finite_in_the_plain_way_fail_the_start():
    with pytest.raises(Refusal, match=r"not finite.*VLLM_SPYRE_SELF_TEST=0"):
        Card(SMALL, "batch:nan").test()


@pytest.mark.parametrize("effect", ["wrong", "raise"])
def test_a_plain_way_that_is_at_fault_proves_nothing(effect):
    """Its spread would widen the tolerance until any defect passed."""
    outcome = Card(SMALL, f"batch:{effect}").test()
    assert outcome.failed == ALL and "Replies may be wrong" in outcome.warning()


def test_the_tolerance_grows_with_the_plain_ways_spread():
    assert not Card(SMALL, noise=0.2).test().failed
    assert Card(SMALL, "reply", noise=0.2).test().failed == {Feature.PREEMPTION}

    def noisy_drafts(card, step, logits):
        is_draft = step.kind == "decode" and 1 in np.diff(step.positions[:, 0])
        return logits + 0.2 * is_draft * card.random.standard_normal(logits.shape)

    assert Card(SMALL, spoil=noisy_drafts).test().failed == {Feature.SPECULATION}
