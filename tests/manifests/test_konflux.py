"""The pipelines of .tekton/ refer only to what exists."""

import json
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]
RUNS = {path.stem: yaml.safe_load(path.read_text()) for path in ROOT.glob(".tekton/*.yaml")}
FILES = {"vllm-spyre": "Containerfile.spyre", "vllm-spyre-cpu": "Dockerfile.ubi"}


def params(name):
    return {param["name"]: param["value"] for param in RUNS[name]["spec"]["params"]}


@pytest.mark.parametrize("event", ["push", "pull_request"])
@pytest.mark.parametrize("image", FILES)
def test_each_image_is_built_for_three_processors(image, event):
    name = f"{image}-on-{event.replace('_', '-')}"
    assert (
        f'event == "{event}"' in RUNS[name]["metadata"]["annotations"]["pipelinesascode.tekton.dev/on-cel-expression"]
    )
    assert params(name)["dockerfile"] == FILES[image] and f"/{image}:" in params(name)["output-image"]
    assert params(name)["build-platforms"] == ["linux/x86_64", "linux/ppc64le", "linux/s390x"]


def test_the_hermetic_build_prefetches_files_with_hashes():
    files = json.loads(params("vllm-spyre-cpu-hermetic")["prefetch-input"])["requirements_files"]
    assert len(files) == 3 and all("--hash=sha256:" in (ROOT / file).read_text() for file in files)
