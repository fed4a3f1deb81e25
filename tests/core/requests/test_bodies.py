"""The limits on a body, each at its edge."""

import json
import tracemalloc
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vllm_spyre.core.requests import bodies, grammars, removed, uploads
from vllm_spyre.core.requests.bodies import BadRequest


def scan(data, step=2**16):
    scanner = bodies.Scan()
    for start in range(0, len(data), step):
        scanner.feed(data[start : start + step])


@given(st.lists(st.text('\\",[{1a', max_size=6), min_size=1, max_size=6), st.integers(1, 5))
def test_the_scan_counts_nothing_inside_a_string_wherever_chunks_end(texts, step):
    data = json.dumps(texts).encode()
    exact = {"MAX_VALUES": len(texts) - 1, "MAX_STRINGS": len(texts), "MAX_CONTAINERS": 1, "MAX_DIGITS": 0}
    with mock.patch.multiple(bodies, **exact):
        scan(data, step)
    for name, limit in exact.items():
        with mock.patch.object(bodies, name, limit - 1), pytest.raises(BadRequest):
            scan(data, step)


@pytest.mark.parametrize(
    ("item", "count", "named"),
    [
        (b"5,", 15_000_000, "1200000"),
        (b'"",', 200_001, "200000"),
        (b"[],", 16_385, "16384"),
        (b"9", 8_000_001, "digits"),
    ],
    ids=["values", "strings", "containers", "digits"],
)
def test_a_heavy_body_is_refused_in_little_memory(item, count, named):
    data = item * count
    tracemalloc.start()
    with pytest.raises(BadRequest, match=named):
        scan(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * 2**20


def test_ordinary_large_bodies_pass():
    for body in ({"input": [[30000] * 512] * 2048}, {"prompt": '{"a": [1, 2]}, ' * 500_000}):
        scan(json.dumps(body).encode())
        bodies.check_fields(body, "/invocations", bodies.prompts(body))


def test_other_encodings_and_deep_nesting_are_refused():
    with pytest.raises(BadRequest, match="UTF-8"):
        scan("[]".encode("utf-16"))
    with pytest.raises(BadRequest, match="128 levels"):
        bodies.measure(json.loads("[" * 130 + "]" * 130))


@pytest.mark.parametrize(
    ("body", "sequences"),
    [
        ({"prompt": "a", "n": "9"}, 9),
        ({"prompt": [1, 2, 3], "n": 2.0}, 2),
        ({"prompt": [[1], [2]], "n": None}, 2),
        ({"messages": [{}, {}], "documents": [{}, {}]}, 1),
        ({"messages": [[{}], [{}]]}, 2),
        ({"input": [{}, {}]}, 1),
        ({"query": "a", "documents": ["b", "c"]}, 3),
        ({"token_ids": [1], "sampling_params": {"n": 5}}, 5),
    ],
)
def test_sequences_are_counted_in_every_form(body, sequences):
    assert bodies.choices(body) * bodies.prompts(body) == sequences


def test_an_image_is_no_part_of_a_conversations_text():
    parts = [{"text": "a" * 1000}, {"image_url": {"url": "a" * 9000}}]
    assert 1000 < bodies.conversation_text({"messages": [{"content": parts}]}) < 1100


@pytest.mark.parametrize(("old", "new"), removed.MOVED.items())
def test_a_removed_field_moves_or_is_refused_by_name(old, new):
    body = {old: "a"}
    removed.translate(body, "/v1/completions")
    assert body == {"structured_outputs": {new: "a"}}
    with pytest.raises(BadRequest, match=f"structured_outputs.{new}"):
        removed.translate(body | {old: "b"}, "/v1/completions")


@pytest.mark.parametrize("name", ["best_of", *removed.GONE])
def test_a_field_with_no_equal_is_refused(name):
    removed.translate({name: None, "best_of": 1}, "/invocations")
    with pytest.raises(BadRequest, match=f"{name} was removed"):
        removed.translate({name: 3}, "/invocations")


def test_the_longest_silent_upload_makes_way_and_a_small_body_always_fits():
    size, dropped = uploads.SMALL + 1, []
    held = uploads.Uploads(2 * size)
    for name in "aba":
        held.hold(name, size, lambda name=name: dropped.append(name))
    held.hold("whole", size)
    assert dropped == ["b"]
    held.hold("a", size)
    with pytest.raises(uploads.Busy):
        held.hold("late", size)
    held.hold("small", uploads.SMALL)
    held.release("whole")
    held.hold("late", size)


def fields(count):
    return {"properties": {str(number): {} for number in range(count)}}


@pytest.mark.parametrize(
    ("schema", "intricate"),
    [
        ({"pattern": r"^(\d{1,3}\.){3}\d{1,3}$"}, False),
        ({"items": [{"pattern": "(.?){33}"}]}, True),
        ('{"patternProperties": {"((a|){9}){9}": {}}}', True),
        ({"pattern": "." * 1025}, True),
        (fields(256), False),
        (fields(257), True),
        (fields(32) | {"minProperties": 1}, False),
        (fields(33) | {"minProperties": 1}, True),
    ],
)
def test_what_could_hold_xgrammar_up_is_told_apart(schema, intricate):
    assert grammars.intricate_schema(schema) == intricate
