from hypothesis import given
from hypothesis import strategies as st

from vllm_spyre.core.scheduling import geometry
from vllm_spyre.core.scheduling.geometry import Span
from vllm_spyre.core.scheduling.limits import BLOCK, Limits


def limits(chunk, max_model_len=4096, padded=True):
    return Limits(
        max_model_len, max_num_seqs=4, chunk=chunk, rows=4, max_batch_context=1 << 20, blocks=999, padded=padded
    )


def spans(chunk, length, cached=0, scored=False, padded=True):
    tokens, blocks, start = range(1000, 1000 + length), range(2, 2 + geometry.blocks_for(length)), cached
    while start < length:
        end = geometry.chunk_end(limits(chunk, padded=padded), start, length, scored)
        yield Span(tokens, blocks, start, end, 1, decoding=False)
        start = end


def test_a_short_prompt_sits_in_the_last_block():
    (span,) = spans(512, 15)
    frame = geometry.prefill_inputs(span, 512)
    assert frame.tokens == [[0] * 448 + list(range(1000, 1015)) + [0] * 49]
    assert frame.positions == [[0] * 448 + list(range(15)) + [0] * 49]
    assert frame.slots == [list(range(64)) * 7 + list(range(128, 192))]
    assert (frame.table, frame.tkv, frame.left) == ([[0] * 7 + [2]], [512], [448])
    assert geometry.prefill_logits(span) == slice(14, 15)


def test_a_long_prompt_keeps_one_left_padding():
    frames = [geometry.prefill_inputs(span, 128) for span in spans(128, 302)]
    assert [frame.table[0] for frame in frames] == [[0, 2], [0, 2, 3, 4], [0, 2, 3, 4, 5, 6]]
    assert [(frame.left, frame.tkv) for frame in frames] == [([64], [128]), ([64], [256]), ([64], [384])]


def test_a_prefix_hit_inside_a_chunk_writes_to_junk():
    frame = geometry.prefill_inputs(next(spans(128, 302, cached=128)), 128)
    assert frame.slots == [[*range(64), *range(256, 320)]]
    assert frame.positions == [list(range(64, 192))]


def test_decode_rows_end_in_the_last_column():
    rows = [(15, [1]), (130, [7, 8, 9]), (302, [2, 3, 4, 5, 6])]
    frame = geometry.decode_inputs([Span(range(999), blocks, c, c + 1, 1, True) for c, blocks in rows])
    assert frame.table == [[0, 0, 0, 0, 1], [0, 0, 7, 8, 9], [2, 3, 4, 5, 6]]
    assert (frame.left, frame.tkv, frame.slots) == ([256, 128, 0], [272, 259, 303], [[79], [578], [430]])


@given(st.integers(1, 8), st.integers(1, 1500), st.integers(0, 30), st.booleans())
def test_frames_write_each_new_token_once_and_no_cached_block(chunk_blocks, length, hit, scored):
    chunk, cached = chunk_blocks * BLOCK, min(hit, (length - 1) // BLOCK) * BLOCK
    written, steps = [], list(spans(chunk, length, cached, scored))
    assert len(steps) == geometry.chunks_left(limits(chunk), cached, length, scored)
    for span in steps:
        frame = geometry.prefill_inputs(span, chunk)
        assert len(frame.tokens[0]) == len(frame.positions[0]) == len(frame.slots[0]) == chunk
        assert frame.tkv[0] == len(frame.table[0]) * BLOCK <= geometry.compiled_max_len(limits(chunk, length))
        assert frame.tkv[0] % chunk == 0
        assert frame.table[0][frame.left[0] // BLOCK :] == list(span.blocks[: geometry.blocks_for(span.end)])
        assert frame.tokens[0][-BLOCK:][geometry.prefill_logits(span)] == [span.tokens[span.end - 1]]
        written += [
            row for row in zip(frame.tokens[0], frame.positions[0], frame.slots[0]) if row[0] and row[2] >= BLOCK
        ]
        assert all(slot < BLOCK or slot >= 2 * BLOCK + cached for slot in frame.slots[0])
    assert written == [(1000 + position, position, 2 * BLOCK + position) for position in range(cached, length)]


@given(st.integers(1, 700), st.integers(1, 1500))
def test_the_cpu_takes_whole_chunks_from_the_start_and_pays_no_padding(chunk, length):
    steps = list(spans(chunk, length, padded=False))
    assert [span.start for span in steps] == list(range(0, length, chunk))
    assert all(geometry.slots_paid(limits(chunk, padded=False), [span]) == (span.end - span.start, 0) for span in steps)
