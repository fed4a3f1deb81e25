from hypothesis import given
from hypothesis import strategies as st

from vllm_spyre.core.scheduling import packing
from vllm_spyre.core.scheduling.limits import PoolLimits, Shape

SHAPES = (Shape(32, 128), Shape(8, 512))
CARD, CPU = PoolLimits(512, 32, 4096, SHAPES), PoolLimits(512, 16, 1024, ())
lengths = st.lists(st.integers(1, 512), min_size=1, max_size=80)


@given(lengths)
def test_a_step_holds_the_oldest_input_and_fits_the_device(waiting):
    on_card, on_cpu = packing.pack(CARD, waiting), packing.pack(CPU, waiting)
    assert on_card[0] == on_cpu[0] == 0 and len(set(on_card)) == len(on_card)
    assert packing.cheapest(SHAPES, [waiting[index] for index in on_card]) in SHAPES
    assert len(on_cpu) <= 16 and sum(waiting[index] for index in on_cpu) <= 1024


def test_short_inputs_share_the_short_shape_and_leave_long_ones_for_theirs():
    waiting = [100, 500, *[100] * 40]
    assert packing.pack(CARD, waiting) == [0, *range(2, 33)]
    assert packing.cheapest(SHAPES, [100, 20]) == Shape(32, 128)


@given(lengths, st.integers(1, 8))
def test_each_input_is_in_one_lane_and_lanes_are_even(step, count):
    lanes = packing.lanes(step, count)
    assert sorted(index for lane in lanes for index in lane) == list(range(len(step)))
    assert len(lanes) in (1, count)
    assert max(sum(step[index] for index in lane) for lane in lanes) <= packing.UNEVEN * sum(step) / len(lanes)


def test_a_query_or_an_uneven_step_keeps_all_threads_together():
    assert packing.lanes([9, 9], 2) == [[0, 1]]
    assert packing.lanes([512, 100], 2) == [[0, 1]]
    assert packing.lanes([100, 512, 400], 2) == [[1], [2, 0]]
