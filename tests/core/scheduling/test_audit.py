import pytest

from vllm_spyre.core.scheduling.audit import StepMismatch, check_step

PLANNED = {"row": 1, "prompt": 128}


@pytest.mark.parametrize("scheduled", [PLANNED, {"row": 1}, {"row": 1, "prompt": 64}])
def test_what_vllm_may_change_passes(scheduled):
    assert check_step(PLANNED, scheduled, may_wait=["prompt"], exact=False) is None


@pytest.mark.parametrize(
    ("scheduled", "exact", "cause"),
    [
        ({"prompt": 128}, False, "0 tokens of request row"),
        (PLANNED | {"other": 5}, False, "5 tokens of request other"),
        (PLANNED | {"prompt": 129}, False, "129 tokens"),
        (PLANNED | {"prompt": 64}, True, "64 tokens of request prompt, and the plan had 128"),
    ],
)
def test_any_other_change_is_named(scheduled, exact, cause):
    with pytest.raises(StepMismatch, match=cause):
        check_step(PLANNED, scheduled, ["prompt"], exact)
