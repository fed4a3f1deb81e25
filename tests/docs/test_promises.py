"""Promises of docs/reliability.md that the shared servers cannot show, since they need another model or flag."""

from unittest import mock

import pytest
from vllm.config import StructuredOutputsConfig
from vllm.sampling_params import StructuredOutputsParams

from vllm_spyre.adapter.inputs import allowance, structured
from vllm_spyre.adapter.server import intake
from vllm_spyre.core.config.settings import Settings
from vllm_spyre.core.requests.bodies import BadRequest


@pytest.mark.parametrize(("named", "used"), [("auto", "guidance"), ("xgrammar", "xgrammar")])
def test_a_named_back_end_gets_intricate_constraints_too(named, used):
    intricate = StructuredOutputsParams(regex="(a?b?){1000}")
    assert structured.bounded_config(intricate, StructuredOutputsConfig(backend=named)).backend == used


def test_only_mistrals_tokenizer_limits_a_conversation(monkeypatch):
    def check(length, mistral):
        monkeypatch.setattr(intake, "is_mistral_tokenizer", lambda _: mistral)
        config = mock.Mock(**{"scheduler_config.max_num_queued_reqs": 1})
        body = {"messages": [{"role": "user", "content": "a" * length}]}
        intake.Intake(None, config, Settings()).check(body, length, mock.Mock(scope={"path": "/v1/chat/completions"}))

    monkeypatch.setattr(allowance, "current", mock.Mock(get=lambda: allowance.Allowance(1)))
    check(2**21, mistral=False)
    check(2**21 - 100, mistral=True)
    with pytest.raises(BadRequest, match="2097152 bytes"):
        check(2**21, mistral=True)
