"""The compile cache's index: IBM's entries, ours, and those that earlier releases wrote."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import pytest

from vllm_spyre.core.config.settings import Settings
from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.scheduling.limits import Limits
from vllm_spyre.device.sendnn import compile_cache, environment

LIMITS = Limits(8192, 4, 512, 4, 32768, 516, padded=True)
TEXT = {"model_type": "granite", "num_hidden_layers": 40, "hidden_size": 4096, "vocab_size": 49159}
DEPLOYMENT = Deployment("sendnn", "/mnt/models", "float16", False, False, 1, 1, LIMITS, Settings())
WANTED = compile_cache.describe(DEPLOYMENT, TEXT)
IBM = {"MODEL_NAME": "granite", "NUM_AIUS": 1, "VLLM_DT_MAX_CONTEXT_LEN": 8192, "VLLM_DT_MAX_BATCH_SIZE": 4}
VERSION_1 = {
    "MODEL_NAME": "granite",
    "VLLM_DT_MAX_CONTEXT_LEN": "8192",
    "VLLM_DT_MAX_BATCH_SIZE": "4",
    "VLLM_DT_MAX_BATCH_TKV_LIMIT": "32768",
    "VLLM_DT_CHUNK_LEN": "512",
    "NUM_AIUS": "1",
    "NUM_BLOCKS": "516",
    "MODEL_SHAPE": "granite/40/4096/49159",
}


def stored(folder):
    return json.loads((folder / compile_cache.INDEX).read_text())


def test_numbers_are_written_as_integers(tmp_path):
    for _ in range(2):
        compile_cache.add(tmp_path, "granite", WANTED)
    [entry] = stored(tmp_path)
    assert entry["data"].items() >= IBM.items()
    assert {name for name, value in entry["data"].items() if isinstance(value, str)} == {"MODEL_NAME", "MODEL_SHAPE"}


@pytest.mark.parametrize("data", [IBM, VERSION_1])
@pytest.mark.parametrize("file", [compile_cache.INDEX, compile_cache.SINGLE])
def test_a_stored_entry_matches_its_limits_alone_and_is_kept_whole(data, file, tmp_path):
    entry = {"data": data, "built": "2026-01-01"}
    (tmp_path / file).write_text(json.dumps([entry] if file == compile_cache.INDEX else entry))
    compile_cache.require(str(tmp_path), WANTED)
    with pytest.raises(Refusal, match="NUM_AIUS is 1 there and 2 here"):
        compile_cache.require(str(tmp_path), WANTED | {"NUM_AIUS": 2})
    compile_cache.add(tmp_path, "other", WANTED | {"NUM_AIUS": 2})
    assert stored(tmp_path)[0] == entry and len(stored(tmp_path)) == 2


@pytest.mark.parametrize("lacking", IBM)
def test_an_entry_without_one_of_ibms_fields_does_not_match(lacking, tmp_path):
    data = {name: value for name, value in VERSION_1.items() if name != lacking}
    (tmp_path / compile_cache.INDEX).write_text(json.dumps([{"data": data}]))
    with pytest.raises(Refusal, match=f"{lacking} is not recorded"):
        compile_cache.require(str(tmp_path), WANTED)


def test_runs_at_once_lose_no_entry(tmp_path):
    names = [f"model-{number}" for number in range(100)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: compile_cache.add(tmp_path, name, WANTED), names))
    assert sorted(entry["data"]["MODEL_NAME"] for entry in stored(tmp_path)) == sorted(names)


@mock.patch.dict(os.environ, clear=True)
def test_with_no_folder_named_all_use_the_usual_one(tmp_path, monkeypatch):
    usual = tmp_path / "cache"
    monkeypatch.setattr(environment, "USUAL_CACHE_DIR", str(usual))
    with pytest.raises(Refusal, match=f"{usual} has no .* Mount the folder"):
        compile_cache.require(None, WANTED)
    with pytest.raises(Refusal, match=f"mount one at {usual}"):
        compile_cache.prepare_to_fill()

    usual.mkdir()
    compile_cache.prepare_to_fill()
    assert os.environ["TORCH_SENDNN_CACHE_DIR"] == str(usual)
    compile_cache.add(usual, "granite", WANTED)
    compile_cache.require(None, WANTED)
    for named, used in ((None, str(usual)), ("/mine", "/mine")):
        deployment = replace(DEPLOYMENT, settings=Settings(require_precompiled_decoders=True, cache_dir=named))
        assert environment.required(deployment)["TORCH_SENDNN_CACHE_DIR"] == used
