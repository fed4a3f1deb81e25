"""`make test-arch`: the emulated processor gives this one's answers, from the same files and the same logits."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from tests.support import checkpoints
from tests.support.servers import ROOT

TOLERANCES = {"bf16": 1e-3, "fp16": 1e-3, "fp32": 1e-3, "fp8": 1e-3, "w8a8": 0.3, "to int8": 0.3, "in bf16": 0.1}


def convert(dtype, weights):
    weights.update({name: weight.to(dtype) for name, weight in weights.items()})


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """This processor's, and the emulated one's."""
    models, out = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("out") / "answers.json"
    plain = checkpoints.build("llama3", models / "bf16", small=True)
    for name, dtype in {"fp16": torch.float16, "fp32": torch.float32}.items():
        checkpoints.edit_weights(checkpoints.copy(plain, models / name), partial(convert, dtype))
    checkpoints.quantize(plain, models / "fp8")
    checkpoints.quantize(plain, models / "w8a8", scheme="int8")
    found = []
    for python in (sys.executable, Path(os.environ["EMULATED"], "bin/python")):
        subprocess.run([python, "-m", "tests.arch.probes", models, out], cwd=ROOT, check=True)
        found.append(json.loads(out.read_text()))
        out.unlink()
    assert found[1]["machine"] == os.environ["ARCH"]
    return found


@pytest.mark.parametrize("name", TOLERANCES)
def test_weights_give_the_same_logprobs(answers, name):
    here, there = (found["logprobs"][name] for found in answers)
    assert len(here) == 72 and there == pytest.approx(here, abs=TOLERANCES[name])


def test_a_seed_gives_the_same_tokens(answers):
    here, there = (found["sampled"] for found in answers)
    assert there == here and all(len(set(tokens)) > 10 for tokens in here)


def test_a_grammars_mask_allows_the_same_tokens(answers):
    assert [found["unmasked"] for found in answers] == [[0, 9, 63, 69]] * 2
