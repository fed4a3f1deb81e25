from hypothesis import given
from hypothesis import strategies as st

from vllm_spyre.core.scheduling.shares import ShareQueue, Turn


def filled(*members):
    """A member's first letter is its share, and a capital makes it urgent."""
    queue = ShareQueue()
    for since, member in enumerate(members):
        queue.add(member, member[0], Turn(-member[0].isupper(), since))
    return queue


def test_shares_take_turns_within_a_priority():
    queue = filled("a1", "a2", "a3", "b1", "U1", "U2", "c1", "c2")
    assert list(queue) == ["U1", "U2", "a1", "b1", "c1", "a2", "c2", "a3"]
    assert [member for member, _ in queue.heads()] == ["U1", "a1", "b1", "c1"]


def test_a_share_whose_first_is_not_ready_costs_one_look():
    queue, asked = filled(*(f"a{number}" for number in range(1000)), "b1", "b2", "c1"), []
    assert list(queue.in_turn(lambda member: asked.append(member) or member[0] != "a")) == ["b1", "c1", "b2"]
    assert asked == ["a0", "b1", "c1", "b2"]


def test_an_admission_sends_its_share_to_the_back_and_an_abort_does_not():
    queue = filled("a1", "a2", "a3", "b1")
    queue.remove("a1")
    assert list(queue) == ["a2", "b1", "a3"]
    queue.remove("a2", now=9)
    assert list(queue) == ["b1", "a3"]
    queue.add("a2", "a", Turn(0, 0), first=True)
    assert list(queue) == ["b1", "a2", "a3"]


@given(st.lists(st.tuples(st.sampled_from("abU"), st.integers(0, 4), st.booleans())))
def test_no_member_is_lost_even_where_turns_are_equal(operations):
    queue, expected = ShareQueue(), set()
    for share, number, admitted in operations:
        member = f"{share}{number}"
        if member in expected:
            queue.remove(member, now=0 if admitted else None)
        else:
            queue.add(member, share, Turn(-share.isupper(), 0), first=admitted)
        expected ^= {member}
        assert sorted(queue) == sorted(expected) and len(queue) == len(expected)
