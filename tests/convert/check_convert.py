"""SmolLM2 with an adapter goes through `make merge` and `make quantize`, and is served on both back ends."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from vllm import SamplingParams

from tests.support import checkpoints
from tests.support.checkpoints import SMOL, STORY
from tests.support.engines import card_engine, cpu_engine, fingerprints
from tests.support.servers import ROOT
from vllm_spyre.adapter.models.inspection import text_of
from vllm_spyre.adapter.startup.config import deployment_of
from vllm_spyre.device.sendnn import compile_cache

pytestmark = pytest.mark.timeout(900)
LIMITS = {"max_model_len": 128, "max_num_seqs": 2, "max_num_batched_tokens": 128}
TEXT = STORY[:200]


def make(target, **settings):
    line = ["make", "-s", target, *(f"{name}={value}" for name, value in settings.items())]
    env = {name: value for name, value in os.environ.items() if name != "MODEL"}  # the outer make exports its default
    return subprocess.run(line, cwd=ROOT, env=env, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    folder, python = tmp_path_factory.mktemp("adapter"), ROOT / os.environ["CONVERT_VENV"] / "bin/python"
    subprocess.run([python, Path(__file__).with_name("make_adapter.py"), SMOL, folder, TEXT], check=True)
    return folder


@pytest.fixture(scope="module")
def made(adapter, tmp_path_factory):
    parent = tmp_path_factory.mktemp("made")
    folders = {"merged": parent / "a $name's folder", "fp8": parent / "fp8"}
    for result in (
        make("merge", ADAPTER=adapter, OUT=folders["merged"]),
        make("quantize", MODEL=folders["merged"], OUT=folders["fp8"]),
    ):
        assert result.returncode == 0, result.stderr
        assert "no longer tied" not in result.stderr
    return folders


def assert_adapted(llm, adapter, share):
    """Its distance from peft's answer is under that share of the base model's."""
    [result] = llm.generate(TEXT, SamplingParams(max_tokens=1, prompt_logprobs=0), use_tqdm=False)
    found = np.array([next(iter(position.values())).logprob for position in result.prompt_logprobs[1:]])
    expected = json.loads((adapter / "logprobs.json").read_text())
    distances = [np.abs(np.subtract(each, expected["adapted"])).mean() for each in (found, expected["base"])]
    assert distances[0] < share * distances[1], distances


@pytest.mark.parametrize(("kind", "share"), [("merged", 0.1), ("fp8", 0.5)])
def test_on_the_cpu(kind, share, made, adapter):
    with cpu_engine(made[kind], **LIMITS) as llm:
        assert_adapted(llm, adapter, share)


def test_fp8_on_the_card(made, adapter, card_log):
    with card_engine(made["fp8"], card_log, env={"VLLM_SPYRE_SELF_TEST": "0"}, **LIMITS) as llm:
        assert_adapted(llm, adapter, 0.5)


def test_the_merged_model_has_the_graphs_and_the_cache_entry_of_its_base(made, adapter, tmp_path):
    env, logs = {"VLLM_SPYRE_SELF_TEST": "0"}, [tmp_path / "base.log", tmp_path / "merged.log"]
    with card_engine(SMOL, logs[0], env=env, **LIMITS) as llm:
        entry = compile_cache.describe(deployment_of(llm.llm_engine.vllm_config), text_of(llm.model_config))
    compile_cache.add(tmp_path, SMOL, entry)
    env |= {"TORCH_SENDNN_CACHE_DIR": str(tmp_path), "VLLM_SPYRE_REQUIRE_PRECOMPILED_DECODERS": "1"}
    with card_engine(made["merged"], logs[1], env=env, **LIMITS) as llm:
        assert_adapted(llm, adapter, 0.1)
    assert len(fingerprints(logs[0])) == 2
    assert fingerprints(logs[1]) == fingerprints(logs[0])


def test_bad_input_is_named_and_leaves_nothing(adapter, made, tmp_path):
    out, other = tmp_path / "out/model", checkpoints.build("llama", tmp_path / "other")
    pickled = shutil.copytree(adapter, tmp_path / "pickled")
    (pickled / "adapter_model.safetensors").rename(pickled / "adapter_model.bin")
    cases = {
        "Set MODEL=": make("quantize", OUT=out),
        "exists already": make("merge", ADAPTER=adapter, OUT=made["merged"]),
        "never loaded": make("merge", ADAPTER=pickled, OUT=out),
        "quantized already": make("merge", ADAPTER=adapter, BASE=made["fp8"], OUT=out),
        "cannot be merged into this base": make("merge", ADAPTER=adapter, BASE=other, OUT=out),
        "make merge": make("quantize", MODEL=adapter, OUT=out),
    }
    for named, result in cases.items():
        assert result.returncode and named in result.stderr, result.stderr
    assert not list(out.parent.iterdir())
