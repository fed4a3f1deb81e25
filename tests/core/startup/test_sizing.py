"""Default limits, and the known configurations behind them."""

from dataclasses import replace

import pytest

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.scheduling.limits import Shape
from vllm_spyre.core.startup import sizing
from vllm_spyre.core.startup.sizing import GIB, Asked
from vllm_spyre.device.sendnn import profiles

GRANITE_8B = {"model_type": "granite", "num_hidden_layers": 40, "hidden_size": 4096, "vocab_size": 49159}
OWN = (
    "- name: Mine\n  match: {model_type: granite, hidden_size: 4096}\n  setups: [{cards: 1, context: 512, seats: 2}]\n"
)


def card(cards=1, fp8=False, text=GRANITE_8B, **asked):
    profile = profiles.find(profiles.load(), text, fp8)
    setups = [setup for setup in profile.setups if setup.cards == cards] if profile else []
    limits = sizing.card_limits(Asked(131072, **asked), setups, fp8)
    return limits.max_model_len, limits.max_num_seqs, limits.blocks, limits.max_batch_context


def test_a_known_model_gets_a_known_setup():
    assert card() == (8192, 4, 516, 32768)
    assert card(max_model_len=3072) == card(max_num_seqs=16) == card(fp8=True) == (3072, 16, 784, 49152)
    assert card(cards=4) == (32768, 32, 8192, 131072)
    assert card(cards=4, text=GRANITE_8B | {"num_hidden_layers": 64, "vocab_size": 100352})[2] == 2080


def test_an_unlisted_setup_stays_within_what_is_known():
    assert card(text=GRANITE_8B | {"hidden_size": 64}) == (3072, 16, 784, 49152)
    assert card(cards=4, max_model_len=30000, max_num_seqs=30) == (30000, 30, 8190, 131072)
    assert card(max_model_len=1000, max_num_seqs=1, fp8=True) == (1000, 1, 17, 2048)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"context": 65536}, "at most --max-model-len 32768"),
        ({"context": 200000}, "use 131072 or less"),
        ({"seats": 64}, "--max-num-seqs 32"),
        ({"seats": 0}, "positive"),
        ({"chunk": 100}, "multiple of 64"),
        ({"context": 512, "seats": 4, "blocks": 11}, "override to 12"),
        ({"context": 512, "volume": 256}, "Raise it to 512"),
    ],
)
def test_limits_that_cannot_work_are_refused(asked, cause):
    with pytest.raises(Refusal, match=cause):
        card(**asked)


@pytest.mark.parametrize("spare", [GIB // 8, GIB, 20 * GIB])
def test_cpu_defaults_fit_the_memory_and_hold_a_whole_request(spare):
    limits = sizing.cpu_limits(Asked(131072), block_bytes=3 << 20, spare=spare)
    assert limits.max_model_len <= (limits.blocks - 1) * 64 and limits.blocks * (3 << 20) <= min(spare, 4.1 * GIB)
    with pytest.raises(Refusal, match="Lower --max-model-len"):
        sizing.cpu_limits(Asked(1 << 20, max_model_len=1 << 20), block_bytes=3 << 20, spare=spare)


def test_the_limits_say_how_many_requests_of_full_length_fit():
    limits = sizing.cpu_limits(Asked(1000, max_num_seqs=8, blocks=49), block_bytes=1, spare=GIB)
    assert "up to 8 requests at once, or 3 of the full 1000 tokens" in str(limits)
    assert replace(limits, blocks=48).full_length_requests == 2  # one block takes the writes of padding
    assert replace(limits, blocks=999).full_length_requests == 8


def test_encoder_shapes_come_from_the_model_unless_set():
    assert sizing.pool_limits(Asked(256), (), (), card=True).shapes == (Shape(32, 128), Shape(16, 256))
    assert sizing.pool_limits(Asked(8192), (), (), card=True).shapes[-1] == Shape(1, 8192)
    assert sizing.pool_limits(Asked(512), [Shape(4, 64)], (), card=True).max_model_len == 64
    with pytest.raises(Refusal, match="takes 256 tokens"):
        sizing.pool_limits(Asked(256), [Shape(4, 512)], (), card=True)


@pytest.mark.parametrize(
    "saved",
    [
        OWN.encode(),
        OWN.replace("\n", "\r\n").encode("utf-8-sig"),
        OWN.encode("utf-16"),
        OWN.replace("granite", '" Granite "').replace("4096", '"4096"').replace("512", '"512"').encode(),
    ],
)
def test_a_profile_file_is_read_however_it_was_saved(saved, tmp_path):
    (path := tmp_path / "own.yaml").write_bytes(saved)
    assert profiles.find(profiles.load(str(path)), GRANITE_8B, False).setups[0].max_model_len == 512


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "top level"),
        (OWN.replace("seats", "seets"), "seats"),
        (OWN.replace("2}", "0}"), "seats"),
        ("- [", "line 1"),
    ],
)
def test_a_malformed_profile_file_is_named_with_its_fault(text, cause, tmp_path):
    (path := tmp_path / "own.yaml").write_text(text)
    with pytest.raises(Refusal, match=f"own.yaml.*{cause}"):
        profiles.load(str(path))
