"""What an operator and a client see of a card with defects. tests/matrix has each defect by itself."""

import re
import subprocess

from tests.support.engines import tokens
from tests.support.oracle import greedy
from tests.support.servers import BIN, ROOT, environment, serve


def test_a_card_with_defects_serves_right_replies_and_says_what_is_off(tiny, tmp_path):
    card = {"CARD_DEFECTS": "switch,reply:hang,last_row", "CARD_TIME_SCALE": "0", "VLLM_SPYRE_PREEMPTION": "0"}
    flags = ["--max-model-len", "512", "--max-num-batched-tokens", "128"]
    with serve(tiny("granite"), tmp_path / "log", *flags, env=environment(card=True, **card)) as server:
        metrics = server.get("/metrics").text
        prompts = [tokens(500), *(tokens(30, seed) for seed in range(6))]
        body = {"prompt": prompts, "max_tokens": 4, "temperature": 0, "return_token_ids": True}
        choices = server.post("/v1/completions", body).json()["choices"]
        scored = server.post("/v1/completions", body | {"prompt_logprobs": 1})
        report = [BIN / "pytest", ROOT / "tests/smoke", "-k", "self_test"]
        smoke = subprocess.run(report, env=environment(SMOKE_URL=server.url), capture_output=True, text=True)
    assert smoke.returncode == 0 and "self-test turned off prefill_switching, prompt_logprobs" in smoke.stdout
    assert [choice["token_ids"] for choice in choices] == [greedy(prompt, 4) for prompt in prompts]
    assert scored.status_code == 400 and "self-test" in scored.json()["error"]["message"]

    assert dict(re.findall(r'^spyre_feature{feature="(\w+)",state="(\w+)"} 1', metrics, re.MULTILINE)) == {
        "prefill_switching": "off_by_self_test",
        "preemption": "off_by_setting",
        "speculation": "on",
        "prompt_logprobs": "off_by_self_test",
    }
    assert "\nspyre_prefill_switching 0.0\n" in metrics
    work = re.findall(r"^(?:spyre_(?:step|host)_seconds_count|vllm:prefix_cache_\w+_total)\S* (\S+)", metrics, re.M)
    assert set(work) == {"0.0"}

    log = server.log.read_text()
    (warning,) = re.findall(r"WARNING.*self-test.*", log)
    assert "prefill_switching" in warning and "prompt_logprobs" in warning and "preemption" not in warning
    states = "On: speculation. Off by a setting: preemption. Off by the self-test: prefill_switching, prompt_logprobs."
    assert re.search(f"Ready after.*{states}\n", log)
