"""`vllm-spyre`, as an operator runs it."""

import json
import subprocess

import pytest

from tests.support.engines import events
from tests.support.servers import BIN, environment, serve

LOOPBACK = ["--host", "127.0.0.1", "--port", "0"]


def run(*arguments, command="vllm-spyre", **env):
    return subprocess.run([BIN / command, *arguments], env=environment(**env), capture_output=True, text=True)


def test_a_card_without_its_runtime_is_one_line():
    result = run("serve", "any", VLLM_SPYRE_DYNAMO_BACKEND="sendnn")
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1 and "=eager" in result.stderr


def test_stock_vllm_gives_each_fault_one_line_and_no_secret(tiny, tmp_path):
    (config := tmp_path / "own.yaml").write_text("api-key: sesame\ngrpc: true\nlora-modules: [a=b]")
    result = run("serve", tiny("llama"), "-tp 1", f"--config={config}", *LOOPBACK, command="vllm")
    output = result.stderr + result.stdout
    assert result.returncode == 1 and "Traceback" not in output and "sesame" not in output
    first, second = result.stderr.splitlines()[-2:]
    assert first.startswith("vllm-spyre: options: Leave out --grpc") and "--lora-modules" in second


def test_check_reports_every_failure_and_no_secret(tiny):
    secrets = {"VLLM_API_KEY": "key-sesame", "HF_TOKEN": "hf_sesame"}
    flags = ["-tp", "2", "--max-model-len", "99999", "--api-key", "flag-sesame", "--json", *LOOPBACK]
    result = run("check", tiny("llama"), *flags, card=True, AIU_PCIE_IDS="0000:aa:00.0", **secrets)
    report = json.loads(result.stdout)
    assert result.returncode == 1 and not report["ok"] and "sesame" not in result.stdout + result.stderr
    assert [finding["topic"] for finding in report["findings"] if finding["status"] == "fail"] == ["cards", "model"]


@pytest.mark.slow
def test_precompile_fills_the_catalog_and_a_start_names_what_differs(tiny, tmp_path, card_log):
    env = {"card": True, "TORCH_SENDNN_CACHE_DIR": str(tmp_path / "cache"), "CARD_LOG": str(card_log)}
    flags = [tiny("granite"), *LOOPBACK, "--max-model-len", "512", "--max-num-seqs"]
    result = run("precompile", *flags, "4", **env)
    assert result.returncode == 0, result.stderr
    assert [event["backend"] for event in events(card_log, "compile")] == ["sendnn_compile_only"] * 2
    assert len(events(card_log, "prefill")) == 2  # warm-up's, and no self-test's

    env["VLLM_SPYRE_REQUIRE_PRECOMPILED_DECODERS"] = "1"
    same, other = run("check", *flags, "4", **env), run("check", *flags, "8", **env)
    assert same.returncode == 0 and "unknown cards" in same.stdout
    assert other.returncode == 1 and "VLLM_DT_MAX_BATCH_SIZE is 4 there and 8 here" in other.stdout


@pytest.mark.slow
def test_a_render_server_has_no_engine_and_is_guarded(tiny, tmp_path):
    env = environment(VLLM_API_KEY="k\r\n")  # as a secret that was made from a file has it
    with serve(tiny("llama"), tmp_path / "log", command="vllm", action=("launch", "render"), env=env) as server:
        key, body = {"Authorization": "Bearer k"}, {"prompt": "Hello"}
        assert [server.post("/tokenize", body, headers=headers).status_code for headers in ({}, key)] == [401, 200]
        assert server.post("/v1/completions/render", body, headers=key).json()[0]["token_ids"] == [19556]
        assert server.get("/ready").status_code == 200


def test_precompile_has_help_and_names_what_it_needs(tmp_path):
    assert "vllm-spyre precompile MODEL" in run("precompile", "--help").stdout
    result = run("precompile", "any", TORCH_SENDNN_CACHE_DIR=str(tmp_path))
    assert result.returncode == 1 and "needs torch_sendnn" in result.stderr and "eager" not in result.stderr
