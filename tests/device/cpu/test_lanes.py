"""An encoder's lanes and its shortened last layer give the states of transformers."""

import os
import random
import threading

import pytest
import torch
from transformers import AutoModel

from tests.support.engines import cpu_engine, reference_model
from vllm_spyre.device.cpu.lanes import Lanes
from vllm_spyre.device.models.encoder import Text

LENGTHS = [1, 70, 5, 120, 33, 64, 2, 90]


@pytest.fixture
def processors(monkeypatch):
    return lambda count: monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(count)))


@pytest.mark.parametrize("name", ["roberta", "qwen3-embedder"])
def test_the_states_are_the_same_in_any_number_of_lanes(name, tiny, processors):
    texts = [Text(random.Random(length).choices(range(5, 200), k=length)) for length in LENGTHS]
    reference = reference_model(tiny(name), AutoModel)
    expected = [reference(torch.tensor([text.tokens])).last_hidden_state[0] for text in texts]
    with cpu_engine(tiny(name)) as llm:
        encoder = llm.collective_rpc(lambda worker: worker.runner.encoder)[0]
        processors(3)
        for count in (1, 2, 3):
            encoder._lanes = Lanes(count)
            for first_only, kept in [(False, None), (True, 1)]:
                states, slots = encoder.run(texts, first_only)
                torch.testing.assert_close(states, torch.cat([text[:kept] for text in expected]), atol=1e-4, rtol=0)
                assert slots == sum(LENGTHS)


def test_each_lane_has_one_thread_and_the_caller_keeps_its_own(processors):
    processors(2)
    before, together = torch.get_num_threads(), threading.Barrier(2, timeout=60)

    def model(texts):
        together.wait()
        return [torch.get_num_threads()] * len(texts)

    assert Lanes(2).run(model, [Text([0] * 100)] * 4) == [1] * 4
    assert torch.get_num_threads() == before


def test_a_thread_that_is_bound_to_one_processor_starts_no_lanes(processors):
    processors(1)
    found = Lanes(2).run(lambda texts: [threading.get_ident()] * len(texts), [Text([0] * 100)] * 2)
    assert found == [threading.get_ident()] * 2
