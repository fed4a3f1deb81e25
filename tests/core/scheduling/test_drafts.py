import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.paper import CARD, COST
from vllm_spyre.core.scheduling import geometry
from vllm_spyre.core.scheduling.costs import DecodeCost
from vllm_spyre.core.scheduling.decoding import Row, with_drafts
from vllm_spyre.core.scheduling.drafts import Drafter, Speculation


def drafter_of(tokens):
    drafter = Drafter(Speculation(tokens=4, shortest=2, longest=3))
    drafter.read(tokens)
    return drafter


@given(st.lists(st.sampled_from([0, 1, 0xD800, 200_000]), min_size=1, max_size=30))
def test_the_draft_follows_the_latest_of_the_longest_matches(tokens):
    starts = (
        at + count
        for count in (3, 2)
        for at in reversed(range(len(tokens) - count))
        if tokens[at : at + count] == tokens[-count:]
    )
    following = tokens[next(starts, len(tokens)) :]
    assert drafter_of(tokens).guess(4) == (following * 4)[:4]
    assert len(drafter_of(tokens).odds()) == 4 * bool(following)


def test_a_quotation_is_followed_past_a_later_match():
    text = [1, 2, 3, 4, 5, 6, 7, 9, 3, 4, 5, 8, 1, 2]
    drafter = drafter_of(text)
    drafter.read([*text, 3, 4, 5])
    assert drafter.guess(2) == [6, 7]


def card_seconds(prompt, reply, speculation):
    """For one client."""
    tokens, drafter, seconds, whole = list(prompt), Drafter(Speculation()), 0.0, prompt + reply
    while len(tokens) < len(whole):
        drafter.read(tokens)
        row = Row("", len(tokens), 0.0, "")
        rows = with_drafts(CARD, COST, [row], lambda _: drafter.odds() * speculation)[""]
        seconds += COST.of(rows, rows * geometry.width(len(tokens) + rows - 1))
        for guess in [*drafter.guess(rows - 1), None]:
            tokens.append(whole[len(tokens) % len(whole)])
            if guess != tokens[-1]:
                break
    return seconds


@pytest.mark.parametrize("context", [100, 1000, 8000, 30000])
@pytest.mark.parametrize("alphabet", [3, 10, 60, 1000])
def test_poor_guesses_cost_under_two_percent(context, alphabet):
    text = random.Random(0).choices(range(alphabet), k=context + 400)
    prompt, reply = text[:context], text[context:]
    assert card_seconds(prompt, reply, True) < 1.02 * card_seconds(prompt, reply, False)


@pytest.mark.parametrize("context", [500, 8000])
def test_a_quotation_takes_under_half_the_time(context):
    document = random.Random(0).choices(range(300), k=context)
    assert card_seconds(document, document[50:450], True) < 0.4 * card_seconds(document, document[50:450], False)


def test_the_likeliest_drafts_take_the_free_rows():
    rows = [Row(name, 100, 0.0, name) for name in "abcd"]
    odds = {"a": [0.5, 0.3], "b": [0.9, 0.8, 0.7, 0.2], "c": [], "d": [0.001]}
    assert with_drafts(CARD, COST, rows, odds.get) == {"a": 2, "b": 4, "c": 1, "d": 1}


def test_no_text_is_searched_where_even_a_sure_draft_would_not_pay():
    rows, cost = [Row(str(number), 100, 0.0, number) for number in range(20)], DecodeCost(1.0, 1.0, 0.0)
    assert with_drafts(CARD, cost, rows, pytest.fail) == {row.id: 1 for row in rows}
    assert with_drafts(CARD, cost, rows[:2], lambda _: [1.0]) == {"0": 2, "1": 2}
