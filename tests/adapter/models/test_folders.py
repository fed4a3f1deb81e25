"""A folder or name that cannot give the reference's answer is refused in one line, before weights load."""

import shutil
from fnmatch import fnmatch

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import checkpoints
from tests.support.folders import LFS_POINTER, MEAN, add_modules, configure, dense, encoder, refusal, remove, write
from vllm_spyre.adapter.models import source
from vllm_spyre.adapter.startup.config import deployment_of
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import checkpoint

STALE_INDEX = {"weight_map": {"embeddings.word_embeddings.weight": "model-00001-of-00002.safetensors"}}


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    return add_modules(encoder(tmp_path_factory.mktemp("embedder")), MEAN, dense())


@pytest.fixture
def folder(embedder, tmp_path):
    return checkpoints.copy(embedder, tmp_path / "model")


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr("vllm_spyre.core.models.locations.time.sleep", lambda _: pytest.fail("waiting cannot help"))


def as_pickle(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    remove(folder, "model.safetensors")


def weights(change):
    return lambda folder: checkpoints.edit_weights(folder, change)


def config(**changes):
    return lambda folder: checkpoints.edit_config(folder, **changes)


FAULTS = {
    "1_Pooling/config.json is missing": lambda folder: remove(folder, "1_Pooling"),
    "has 1_Pooling but no modules.json": lambda folder: remove(folder, "modules.json"),
    "2_Dense/config.json is missing": lambda folder: remove(folder, "2_Dense"),
    "2_Dense has its weights only as pytorch_model.bin": lambda folder: as_pickle(folder / "2_Dense"),
    "model has its weights only as pytorch_model.bin": as_pickle,
    "model.safetensors is a Git LFS pointer": lambda folder: write(folder / "model.safetensors", LFS_POINTER),
    "tokenizer.json is a Git LFS pointer": lambda folder: write(folder / "tokenizer.json", LFS_POINTER),
    "cannot be loaded (tokenizer.json: ": lambda folder: write(folder / "tokenizer.json", "{"),
    "has no vocabulary": lambda folder: remove(folder, "tokenizer.json"),
    "1 missing, such as encoder.layer.0": weights(lambda found: found.pop("encoder.layer.0.output.dense.bias")),
    "1 unused, such as linear.weight": weights(lambda found: found.update({"linear.weight": torch.ones(8, 32)})),
    "resized": config(intermediate_size=48),
    "1 missing, such as linear.bias": lambda folder: weights(lambda found: found.pop("linear.bias"))(
        folder / "2_Dense"
    ),
    "relative_key": config(position_embedding_type="relative_key"),
    "is_causal without is_decoder": config(is_causal=True),
    "no_such_function": config(hidden_act="no_such_function"),
    "transformers_weights": config(transformers_weights="other.safetensors"),
}


@pytest.mark.parametrize("named", FAULTS)
def test_a_fault_in_a_folder_is_named(named, folder):
    FAULTS[named](folder)
    assert named in refusal(folder)


def test_a_head_is_never_left_at_random(tmp_path):
    folder = encoder(tmp_path)
    checkpoints.edit_config(folder, architectures=["BertForSequenceClassification"])
    assert "2 missing, such as classifier.bias" in refusal(folder)


def test_a_models_own_code_is_not_skipped(folder):
    checkpoints.edit_config(folder, auto_map={"AutoModel": "modeling.Model"})
    assert "auto_map" in refusal(folder, trust_remote_code=True)


def test_a_plain_chat_model_needs_a_pooling_mode(tmp_path):
    folder = encoder(tmp_path, "Qwen3Model", num_key_value_heads=1)
    write(folder / "chat_template.jinja", "{{ messages }}")
    assert "--pooler-config" in refusal(folder)
    assert configure(folder, pooler_config={"pooling_type": "LAST"}).model_config.pooler_config.use_activation


def test_a_whole_file_outranks_an_index(folder):
    write(folder / checkpoint.INDEX, STALE_INDEX)
    assert deployment_of(configure(folder)).folder == str(folder)
    remove(folder, "model.safetensors")
    assert "model-00001-of-00002.safetensors is missing" in refusal(folder)


def test_a_path_may_start_with_a_tilde(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder.parent))
    assert deployment_of(configure("~/model")).folder == str(folder)


@pytest.mark.parametrize("offline", [False, True])
@pytest.mark.parametrize(
    ("name", "named"),
    [
        *((f"{scheme}://models/granite", f"{scheme}:// address") for scheme in ("s3", "gs", "hf", "oci", "pvc")),
        ("https://models.invalid/granite", "give its name"),
        ("owner/model-GGUF:Q4_K_M", "GGUF is not supported"),
        ("{folder}/model-q4.gguf", "GGUF is not supported"),
        ("{folder}/model.safetensors", "names one file"),
        ("{folder}/config.json", "names one file"),
        (" {folder}", "spaces or quotes"),
        ("{folder}\n", "spaces or quotes"),
        ("'{folder}'", "spaces or quotes"),
        ("{folder}/..", "model has. Give the model's own folder"),
    ],
)
def test_a_name_that_is_no_model_folder(name, named, offline, folder, no_waiting, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", offline)
    assert named in refusal(name.format(folder=folder))


@pytest.mark.parametrize(
    ("names", "named"),
    [
        (["adapter_config.json", "adapter_model.safetensors"], "make merge"),
        (["adapter_config.json", "adapter_model.bin", "config.json", "model.safetensors"], "PEFT adapter"),
        (["model-Q4_K_M.gguf", "README.md"], "GGUF is not supported"),
        (["params.json", "consolidated.safetensors"], "transformers' format"),
        (["modules.json", "0_Transformer/config.json"], "save it again"),
        (["refs/main", "snapshots/1110a243/config.json"], "snapshots"),
    ],
)
def test_a_folder_of_another_kind(names, named, tmp_path, no_waiting):
    for name in names:
        write(tmp_path / name, "{}")
    assert named in refusal(tmp_path)


def test_a_late_folder_is_waited_for_with_the_hub_offline(embedder, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    late = tmp_path / "late"
    monkeypatch.setattr("vllm_spyre.core.models.locations.time.sleep", lambda _: late.symlink_to(embedder))
    assert deployment_of(configure(late)).folder == str(late)


def test_only_the_weights_that_are_read_come_from_the_hub(folder, tmp_path, monkeypatch):
    def download(_, patterns):
        for name in checkpoint.file_names(folder):
            if any(fnmatch(name, pattern) for pattern in patterns):
                (cache / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(folder / name, cache / name)

    cache = tmp_path / "cache"
    monkeypatch.setattr(source, "_download", download)
    (folder / "model.safetensors").rename(folder / "part-1.safetensors")
    write(folder / checkpoint.INDEX, {"weight_map": {"any": "part-1.safetensors"}})
    for name in ("consolidated.safetensors", "model.fp16.safetensors", "2_Dense/pytorch_model.bin"):
        save_file({}, folder / name)
    source.fetch_weights(None, source.Source("owner/model", cache, checkpoint.file_names(folder), True), ["2_Dense"])
    assert checkpoint.file_names(cache) == [
        "2_Dense",
        "2_Dense/model.safetensors",
        checkpoint.INDEX,
        "part-1.safetensors",
    ]


@pytest.mark.parametrize(
    ("names", "named"),
    [
        (["pytorch_model.bin", "2_Dense/model.safetensors"], "owner/model has its weights only as"),
        (["model.safetensors", "2_Dense/pytorch_model.bin"], "owner/model/2_Dense has its weights only as"),
    ],
)
def test_a_pickle_on_the_hub_is_refused_from_the_list_of_files(names, named, tmp_path):
    with pytest.raises(Refusal, match=named):
        source.require_weights(source.Source("owner/model", tmp_path, names, on_hub=True), ["2_Dense"])
