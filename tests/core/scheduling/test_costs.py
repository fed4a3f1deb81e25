import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vllm_spyre.core.scheduling.costs import CostMeter, DecodeCost, Timing

SHAPES = [(1, 64), (1, 8192), (4, 4096), (16, 1024), (32, 32768), (8, 65536)]


def serve(meter, cost, shapes, steps):
    """One step in twenty meets a busy host."""
    rng = random.Random(0)
    for rows, slots in rng.choices(shapes, k=steps):
        delay = rng.uniform(0.98, 1.02) * (10 if rng.random() < 0.05 else 1)
        meter.observe(Timing(rows, slots, cost.of(rows, slots) * delay))


@pytest.mark.parametrize("cost", [DecodeCost(0.04, 1e-4, 1e-6), DecodeCost(0.01, 4e-3, 0), DecodeCost(2, 0, 1e-4)])
def test_the_fit_finds_the_cost_keeps_it_through_one_kind_of_step_and_follows_a_change(cost):
    meter, slower = CostMeter(), cost._replace(fixed=3 * cost.fixed)
    for true, shapes in ((cost, SHAPES), (cost, SHAPES[:1]), (slower, SHAPES)):
        serve(meter, true, shapes, 600)
        assert [meter.cost.of(*shape) for shape in SHAPES] == pytest.approx([true.of(*s) for s in SHAPES], rel=0.1)


def test_slots_are_blamed_while_all_rows_have_one_width():
    meter, cost = CostMeter(), DecodeCost(0.04, 0, 1e-6)
    serve(meter, cost, [(rows, 5000 * rows) for rows in (1, 5, 21)], 100)
    assert meter.cost.per_slot == pytest.approx(cost.per_slot, rel=0.15)


@given(st.lists(st.builds(Timing, st.integers(1, 256), st.integers(1, 2**19), st.floats(1e-5, 100)), min_size=1))
def test_no_timings_give_a_cost_below_zero(timings):
    meter = CostMeter()
    for timing in timings:
        meter.observe(timing)
        assert meter.cost.fixed > 0 and min(meter.cost) >= 0
