from dataclasses import replace

import pytest

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.startup.sizing import GIB, Asked
from vllm_spyre.device.cpu import sizing


@pytest.mark.parametrize("spare", [GIB // 8, GIB, 20 * GIB])
def test_cpu_defaults_fit_the_memory_and_hold_a_whole_request(spare):
    limits = sizing.decoder_limits(Asked(131072), block_bytes=3 << 20, spare=spare)
    assert limits.max_model_len <= (limits.blocks - 1) * 64 and limits.blocks * (3 << 20) <= min(spare, 4.1 * GIB)
    with pytest.raises(Refusal, match="Lower --max-model-len"):
        sizing.decoder_limits(Asked(1 << 20, max_model_len=1 << 20), block_bytes=3 << 20, spare=spare)


def test_the_limits_say_how_many_requests_of_full_length_fit():
    limits = sizing.decoder_limits(Asked(1000, max_num_seqs=8, blocks=49), block_bytes=1, spare=GIB)
    assert "up to 8 requests at once, or 3 of the full 1000 tokens" in str(limits)
    assert replace(limits, blocks=48).full_length_requests == 2  # one block takes the writes of padding
    assert replace(limits, blocks=999).full_length_requests == 8
