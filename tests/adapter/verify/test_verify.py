"""`vllm-spyre verify`. tests/matrix runs it on each kind of model, and on a card with defects."""

import json
import os
import signal
import subprocess
import time

import pytest

from tests.support.servers import BIN, environment
from vllm_spyre.adapter.verify.isolation import Ended, isolated
from vllm_spyre.core.startup.report import Finding
from vllm_spyre.core.verification import Report


def test_wrong_replies_fail_and_the_report_says_simulated_and_holds_no_secret(tiny, tmp_path):
    """The oracle's replies are hashes, so the self-test passes and transformers disagrees."""
    folder = tmp_path / "hf_sesame"  # the report names the model, so this puts a secret into its text
    folder.symlink_to(tiny("granite"))
    secrets = {"HF_TOKEN": "hf_sesame", "VLLM_API_KEY": "key-sesame", "SOCKS_PROXY": "socks5://me:sesame@127.0.0.1:9"}
    flags = ["--max-model-len", "256", "--max-num-seqs", "4", "--api-key", "flag-sesame", "--json"]
    env = environment(card=True, CARD_TIME_SCALE="0", **secrets)
    result = subprocess.run([BIN / "vllm-spyre", "verify", folder, *flags], env=env, capture_output=True, text=True)
    report = json.loads(result.stdout)
    assert (result.returncode, report["ok"], report["verdict"], report["simulated"]) == (1, False, "failed", True)
    assert "a Spyre card (SIMULATED)" in result.stdout and "CARD_MODE=model" in result.stdout
    assert "sesame" not in result.stdout and "***" in result.stdout

    def statuses(topic):
        return [finding["status"] for finding in report["findings"] if finding["topic"] == topic]

    assert statuses("self-test") == ["ok"] * 5 and statuses("answers") == ["fail"] * 7
    decodes = {(step["rows"], step["width"]) for step in report["steps"] if step["kind"] == "decode"}
    assert decodes == {(1, 128), (4, 128), (1, 256), (4, 256)}
    assert report["versions"]["vllm"] and report["limits"]["max_model_len"] == 256


@pytest.mark.parametrize(
    ("findings", "verdict", "status"),
    [
        ([("answers", "ok"), ("cards", "unknown"), ("self-test", "note")], "passed", 0),
        ([("answers", "ok"), ("self-test", "fail")], "failed", 1),
        ([("answers", "unknown"), ("answers", "fail")], "failed", 1),
        ([("answers", "ok"), ("answers", "unknown")], "incomplete", 3),
        ([("answers", "ok"), ("self-test", "unknown")], "incomplete", 3),
        ([("self-test", "ok")], "incomplete", 3),
    ],
)
def test_only_what_was_compared_passes(findings, verdict, status):
    report = Report([Finding(*finding, "") for finding in findings])
    assert (report.exit_status, json.loads(report.as_json())["ok"]) == (status, verdict == "passed")
    assert report.as_text().splitlines()[-1].startswith(verdict.upper())


def test_a_faults_text_loses_its_secrets():
    fault = Finding("engine", "fail", "Cannot reach http://me:proxy-sesame@127.0.0.1:9 with flag-sesame")
    report = Report([fault], secrets=["flag-sesame"], simulation="a stand-in")
    assert "sesame" not in report.as_text() + report.as_json()
    assert "SIMULATED" in report.as_text().splitlines()[0]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda: 1 / 0, "division by zero"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "lack of memory"),
        (lambda: os._exit(7), "status 7"),
    ],
)
def test_a_stage_that_ends_early_keeps_what_it_found(fault, cause, monkeypatch):
    def stage():
        yield "found"
        fault()

    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "fork")
    items = isolated(stage, 200)
    assert next(items) == "found"
    with pytest.raises(Ended, match=cause):
        next(items)


def test_a_stage_that_hangs_is_ended(monkeypatch):
    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "fork")
    with pytest.raises(Ended, match="no result"):
        list(isolated(lambda: time.sleep(999), 0.1))
