"""The simulated card refuses what a card would. Without these, a rule that never fires would go unseen."""

from types import SimpleNamespace

import pytest
import torch

from tests.support.oracle import rules

OFFLINE = {"COMPILATION_MODE": "offline", "FLEX_OVERWRITE_NMB_FRAME": "false"}


@pytest.mark.parametrize(
    ("env", "row", "fault"),
    [
        (OFFLINE | {"COMPILATION_MODE": "offline_decoder"}, [1] * 64, "not offline"),
        (OFFLINE, [1] * 60, "whole number"),
        (OFFLINE, [1] * 60 + [0] * 4, "left"),
        (OFFLINE, [0] * 64, "empty"),
    ],
)
def test_an_encoder_call(env, row, fault):
    rules.check_encoder(OFFLINE, None, [torch.tensor([[0] * 4 + [1] * 60])], 0)
    with pytest.raises(rules.Broken, match=fault):
        rules.check_encoder(env, None, [torch.tensor([row])], 0)


@pytest.mark.parametrize(("scales", "rows", "fault"), [(1, 1, "one row"), (1, 2, "2 scales")])
def test_an_fp8_decode(scales, rows, fault):
    with pytest.raises(rules.Broken, match=fault):
        rules.check_scales([torch.ones(scales)], SimpleNamespace(kind="decode", tkv=[64] * rows))


@pytest.mark.parametrize(
    ("backend", "right", "wrong"), [("sendnn", "PF", "COMPILE"), ("sendnn_compile_only", "COMPILE", "PF")]
)
def test_the_back_end_goes_with_the_device(backend, right, wrong):
    rules.check_backend({"FLEX_DEVICE": right}, backend)
    with pytest.raises(rules.Broken, match=wrong):
        rules.check_backend({"FLEX_DEVICE": wrong}, backend)


@pytest.mark.parametrize(
    ("env", "prefill_ms", "decode_ms"),
    [
        ({}, 208, 66.3),
        ({"CARD_PREFILL_SLOT_MS": "60", "CARD_PREFILL_SCALE": "2"}, 640, 66.3),
        ({"CARD_DECODE_SCALE": "0.5"}, 208, 45.15),
    ],
)
def test_the_costs_can_be_varied(env, prefill_ms, decode_ms):
    costs = rules.Costs.from_env(env)
    assert rules.cost_ms(1, 512, 2000, costs) == pytest.approx(prefill_ms)
    assert rules.cost_ms(10, 1, 2000, costs) == pytest.approx(decode_ms)
