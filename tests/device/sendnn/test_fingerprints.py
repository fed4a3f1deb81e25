"""The graphs that we hand the compiler are those of IBM's plugin, which is known to run on cards.

The fingerprints were taken from sendnn-inference 2.6.3 on the simulated card, for the same configs and flags.
They name torch's operations, so they hold for one torch release.
"""

import runpy
import sys

import pytest
import torch

from tests.support import checkpoints
from tests.support.engines import CARD, card_engine, events, fingerprints, replies, tokens

RECORDED_ON = "2.13."
FLAGS = {"max_model_len": 2048, "max_num_seqs": 4, "num_gpu_blocks_override": 256}


@pytest.fixture(autouse=True)
def recorded_torch():
    if not torch.__version__.startswith(RECORDED_ON):
        pytest.fail(f"No fingerprints are recorded for torch {torch.__version__}. Take them from IBM's plugin on it.")


@pytest.mark.slow
def test_granite_8b_depth_at_full_size(tmp_path, card_log, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["make_model.py", str(tmp_path / "thin40")])
    runpy.run_path(CARD / "make_model.py")
    flags = {"max_model_len": 32768, "max_num_seqs": 32, "num_gpu_blocks_override": 8192}
    with card_engine(tmp_path / "thin40", card_log, "oracle", **flags) as llm:
        replies(llm, [tokens(length) for length in (1, 64, 700, 5000)])
    compiled = [(event["fingerprint"], event["options"]) for event in events(card_log, "compile")]
    assert compiled == [("35eeabe50d5e", {"sendnn.dynamic": True}), ("11ee9055ec0c", {"sendnn.dynamic": True})]


@pytest.mark.parametrize(
    ("name", "ranks", "expected"),
    [
        ("plain-granite", 2, ["d5581437c67d", "9d4c3cd9adf7"]),
        ("plain-swa", 1, ["6348ece3d4e1", "5205df963f40"]),
        ("qwen3", 1, ["602265f9ed4b", "018c970cfe9c"]),
        ("mistral3", 1, ["3e5724fca228", "240cce4d73f2"]),
    ],
)
@pytest.mark.slow
def test_other_decoders(name, ranks, expected, tiny, card_log):
    with card_engine(tiny(name), card_log, "oracle", tensor_parallel_size=ranks, **FLAGS):
        assert fingerprints(card_log) == expected


def test_fp8(tiny, tmp_path, card_log):
    folder = checkpoints.quantize(tiny("plain-granite"), tmp_path / "model", torch.bfloat16)
    with card_engine(folder, card_log, **FLAGS):
        assert fingerprints(card_log) == ["8a0ffd59c4fd", "4a1a4b718e30"]
