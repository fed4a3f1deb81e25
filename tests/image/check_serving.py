"""`make test-image`: the smoke test against the image for CPUs, run as OpenShift would run it."""

import os
import re

import openai
import pytest
import requests
import torch
from safetensors.torch import load_file, save_file

from tests.image.support import (
    CHAT_MODEL,
    CHUNK,
    CPU,
    HARDENED,
    OVERTAKING,
    ROOT,
    SMALL,
    container,
    copy_model,
    free_port,
    image,
    junit,
    run,
    smoke,
)

pytestmark = CPU

TOKEN = "pa$$ 'word"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return copy_model(CHAT_MODEL, tmp_path_factory.mktemp("models") / "chat")


class TestOnTheCpu:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, model):
        options = [f"--env=VLLM_API_KEY={TOKEN}", "--env=VLLM_PORT=tcp://127.0.0.1:8000"]
        with container(image("Dockerfile.ubi"), model, "--model=/mnt/models", options=options) as found:
            yield found

    def test_smoke(self, server, tmp_path):
        passed, _ = smoke(f" {server[1]}/v1/\r\n", tmp_path, SMOKE_TOKEN=f"{TOKEN}\r\n", SMOKE_BACKEND="Eager ")
        assert OVERTAKING in passed

    def test_smoke_fails_where_a_card_was_expected(self, server, tmp_path):
        settings = {"SMOKE_TOKEN": TOKEN, "SMOKE_BACKEND": "sendnn", "PYTEST_ADDOPTS": "-k back_end"}
        assert smoke(server[1], tmp_path, check=False, **settings) == (set(), {"test_runs_on_the_expected_back_end"})

    def test_a_wrong_token_fails_and_is_not_shown(self, server, tmp_path):
        passed, _ = smoke(server[1], tmp_path, check=False, SMOKE_TOKEN="hunter2")
        report = (tmp_path / "junit_smoke.xml").read_text()
        assert not passed and "Check SMOKE_TOKEN" in report and "hunter2" not in report

    def test_openai_client(self, server):
        client = openai.OpenAI(base_url=f"{server[1]}/v1", api_key=TOKEN)
        question = [{"role": "user", "content": "What is the capital of France?"}]
        options = {"model": client.models.list().data[0].id, "temperature": 0, "max_tokens": 16}
        events = client.chat.completions.create(messages=question, stream=True, **options)
        assert "Paris" in "".join(event.choices[0].delta.content or "" for event in events)

    def test_vllm_bench(self, server):
        name, url = server
        bench = ["vllm", "bench", "serve", f"--base-url={url}", "--model=/mnt/models", "--dataset-name=random"]
        sizes = ["--num-prompts=8", "--random-input-len=64", "--random-output-len=16"]
        report = run("podman", "exec", f"--env=OPENAI_API_KEY={TOKEN}", name, *bench, *sizes).stdout
        assert re.search(r"Successful requests: +8\b", report) and re.search(r"generated tokens: +128\b", report), (
            report
        )

    def test_the_log_holds_no_token_or_prompt(self, server):
        body = {"prompt": "A private remark", "max_tokens": 1}
        assert requests.post(f"{server[1]}/v1/completions", json=body, headers={"Authorization": f"Bearer {TOKEN}"}).ok
        log = run("podman", "logs", server[0]).stdout
        assert "/v1/completions" in log and TOKEN not in log and body["prompt"] not in log


def test_smoke_fails_on_random_weights(tmp_path):
    folder = copy_model(CHAT_MODEL, tmp_path / "random")
    torch.manual_seed(0)
    weights = load_file(folder / "model.safetensors")
    weights = {name: 0.02 * torch.randn_like(value) if value.ndim > 1 else value for name, value in weights.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    run("chmod", "-R", "a+rX", folder)
    with container(image("Dockerfile.ubi"), folder, "/mnt/models", *SMALL) as (_, url):
        passed, failed = smoke(url, tmp_path, check=False, SMOKE_CHUNK=CHUNK)
    assert "test_a_request_shows_in_the_metrics" in passed, "the server itself should work"
    assert {"test_completion", "test_chat", "test_streaming", "test_logprobs", OVERTAKING} <= failed


@pytest.mark.parametrize(
    ("name", "test"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "test_a_query_lies_nearest_to_its_document"),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "test_rerank_puts_the_answer_first"),
    ],
)
def test_smoke_knows_pooling_models(name, test, tmp_path):
    with container(image("Dockerfile.ubi"), copy_model(name, tmp_path / "model"), "/mnt/models") as (_, url):
        assert test in smoke(url, tmp_path)[0]


def test_the_cpu_job_runs_inside_the_image(model, tmp_path):
    tmp_path.chmod(0o777)
    mounts = [f"--volume={model}:/mnt/models:ro,z", f"--volume={tmp_path}:/artifacts:z"]
    mounts += [f"--volume={ROOT / name}:/src/{name}:ro" for name in ("prow", "requirements", "tests", "tools")]
    # The job fetches pytest, so it needs this machine's way to the package index.
    options = ["--network=host", "--security-opt=label=disable", "--env=PIP_INDEX_URL"]
    if certificate := os.environ.get("PIP_CERT"):
        options += [f"--volume={certificate}:/ca.pem:ro", "--env=PIP_CERT=/ca.pem"]
    options += ["--env=MODEL=/mnt/models", f"--env=PORT={free_port()}", "--env=ARTIFACT_DIR=/artifacts"]
    options += [f"--env=SMOKE_CHUNK={CHUNK}", "--entrypoint=/src/prow/smoke-test-cpu.sh"]
    run("podman", "run", "--rm", *HARDENED, *mounts, *options, image("Dockerfile.ubi"), *SMALL)
    passed, failed = junit(tmp_path / "junit_smoke.xml")
    assert "test_chat" in passed and not failed
