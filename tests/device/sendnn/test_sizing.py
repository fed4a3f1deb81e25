"""Default limits, and the known configurations behind them."""

from pathlib import Path

import pytest

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.scheduling.limits import Shape
from vllm_spyre.core.startup.sizing import Asked
from vllm_spyre.device.sendnn import profiles, sizing

GRANITE_8B = {"model_type": "granite", "num_hidden_layers": 40, "hidden_size": 4096, "vocab_size": 49159}
OWN = """\
- name: Mine
  match: {model_type: granite, hidden_size: 4096}
  setups: [{tensor_parallel_size: 1, max_model_len: 512, max_num_seqs: 2}]
"""


def card(cards=1, fp8=False, text=GRANITE_8B, **asked):
    profile = profiles.find(profiles.load(), text, fp8)
    setups = [setup for setup in profile.setups if setup.tensor_parallel_size == cards] if profile else []
    limits = sizing.decoder_limits(Asked(131072, **asked), setups, fp8)
    return limits.max_model_len, limits.max_num_seqs, limits.blocks, limits.max_batch_context


def test_a_known_model_gets_a_known_setup(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")  # IBM Z has no profile for Mistral
    assert card() == (8192, 4, 516, 32768)
    assert card(max_model_len=3072) == card(max_num_seqs=16) == card(fp8=True) == (3072, 16, 784, 49152)
    mistral = {"model_type": "mistral", "num_hidden_layers": 40, "hidden_size": 5120, "vocab_size": 131072}
    assert card(cards=2, text=mistral) == (8192, 32, 4128, 262144)
    assert card(cards=4) == (32768, 32, 8192, 131072)
    assert card(cards=4, text=GRANITE_8B | {"num_hidden_layers": 64, "vocab_size": 100352})[2] == 2080


def test_an_unlisted_setup_stays_within_what_is_known():
    assert card(text=GRANITE_8B | {"hidden_size": 64}) == (3072, 16, 784, 49152)
    assert card(cards=4, max_model_len=30000, max_num_seqs=30) == (30000, 30, 8190, 131072)
    assert card(max_model_len=1000, max_num_seqs=1, fp8=True) == (1000, 1, 17, 2048)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"max_model_len": 65536}, "at most --max-model-len 32768"),
        ({"max_model_len": 200000}, "use 131072 or less"),
        ({"max_num_seqs": 64}, "--max-num-seqs 32"),
        ({"max_num_seqs": 0}, "positive"),
        ({"chunk": 100}, "multiple of 64"),
        ({"max_model_len": 512, "max_num_seqs": 4, "blocks": 11}, "override to 12"),
        ({"max_model_len": 512, "max_batch_context": 256}, "Raise it to 512"),
    ],
)
def test_limits_that_cannot_work_are_refused(asked, cause):
    with pytest.raises(Refusal, match=cause):
        card(**asked)


def test_encoder_shapes_come_from_the_model_unless_set():
    assert sizing.encoder_limits(Asked(256), (), ()).shapes == (Shape(32, 64), Shape(16, 128), Shape(8, 256))
    assert sizing.encoder_limits(Asked(8192), (), ()).shapes[-1] == Shape(1, 8192)
    assert sizing.encoder_limits(Asked(512), [Shape(4, 64)], ()).max_model_len == 64


def test_a_shape_that_is_longer_than_the_model_is_cut():
    limits = sizing.encoder_limits(Asked(500), [Shape(4, 1024), Shape(4, 2048), Shape(8, 64)], ())
    assert (limits.max_model_len, limits.shapes) == (500, (Shape(4, 512), Shape(8, 64)))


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
        (OWN.replace("seqs", "seq"), "max_num_seqs"),
        (OWN.replace("2}", "0}"), "max_num_seqs"),
        (OWN.replace("2}", "2, seats: 3}"), "seats"),
        ("- [", "line 1"),
    ],
)
def test_a_malformed_profile_file_is_named_with_its_fault(text, cause, tmp_path):
    (path := tmp_path / "own.yaml").write_text(text)
    with pytest.raises(Refusal, match=f"own.yaml.*{cause}"):
        profiles.load(str(path))


def test_a_profile_file_of_version_1_loads_whole():
    loaded = profiles.load(str(Path(__file__).with_name("profiles-version-1.yaml")))
    assert len(loaded) == 14
    assert loaded[0].setups[-1].model_dump() == {
        "tensor_parallel_size": 4,
        "max_model_len": 32768,
        "max_num_seqs": 32,
        "num_gpu_blocks_override": 8192,
        "max_batch_tkv_limit": 131072,
        "env": {"FLEX_HDMA_P2PSIZE": "268435456", "FLEX_HDMA_COLLSIZE": "33554432"},
    }
