from hypothesis import given
from hypothesis import strategies as st

from vllm_spyre.core.scheduling.drafts import Drafter, Speculation

SPECULATION = Speculation(tokens=4, shortest=2, longest=3)


@given(st.lists(st.sampled_from([0, 1, 256, 65536]), min_size=1, max_size=30))
def test_the_draft_follows_the_latest_of_the_longest_matches(tokens):
    """These tokens are each other's bytes, shifted, so a match across tokens would show."""
    starts = (
        at + count
        for count in (3, 2)
        for at in reversed(range(len(tokens) - count))
        if tokens[at : at + count] == tokens[-count:]
    )
    start = next(starts, len(tokens))
    assert Drafter(SPECULATION).draft(tokens) == tokens[start : start + 4]


def test_a_miss_holds_drafts_back_until_a_guess_comes_true():
    drafter, tokens = Drafter(SPECULATION), [1, 2, 3, 4, 5, 6, 7, 8, 9, 2, 20, 21, 22, 23, 24, 25, 26, 27, 1, 2]
    assert drafter.draft(tokens) == drafter.draft(tokens) == [3, 4, 5, 6]
    assert drafter.draft([*tokens, 20]) == []
    assert drafter.draft([*tokens, 20, 21]) == [22, 23]
    assert drafter.draft([*tokens, 20, 21, 22, 23, 24]) == [25, 26, 27, 1]
