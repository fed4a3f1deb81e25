"""`make test-arch`: whole servers on the emulated processor, with their clients on this one."""

import os
from pathlib import Path

import openai
import pytest

from tests.image.support import CHAT_MODEL, smoke
from tests.support.servers import serve

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def emulated(model, log):
    command = Path(os.environ["EMULATED"], "bin/vllm-spyre").absolute()
    flags = ["--structured-outputs-config.backend=xgrammar"]  # or the start would prepare llguidance
    return serve(model, log, *flags, command=command, seconds=1800)


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    with emulated(EMBEDDER, tmp_path_factory.mktemp("embedder") / "log") as server:
        yield server


def test_an_embedder_passes_the_smoke_test(embedder, tmp_path):
    """It reads the shared counters too, and each vector crosses from the engine's process."""
    assert "test_a_query_lies_nearest_to_its_document" in smoke(embedder.url, tmp_path)[0]


def test_the_openai_client_reads_base64_vectors(embedder):
    client = openai.OpenAI(base_url=f"{embedder.url}/v1", api_key="unused")
    [decoded] = client.embeddings.create(model=EMBEDDER, input="Hello").data  # it asks for base64
    [plain] = client.embeddings.create(model=EMBEDDER, input="Hello", encoding_format="float").data
    assert decoded.embedding == pytest.approx(plain.embedding, abs=1e-6)


def test_a_decoder_passes_the_smoke_test(tmp_path):
    """But for the schema, which needs a compiled grammar engine, and the long prompts, which would take hours."""
    left_out = "json_schema or concurrent or prefix_hit or between_the_chunks"
    with emulated(CHAT_MODEL, tmp_path / "log") as server:
        assert "test_chat" in smoke(server.url, tmp_path, PYTEST_ADDOPTS=f"-k 'not ({left_out})'")[0]
