"""The real server in a pod, on the simulated card: private weights, an upgrade, llm-d and the Prow job."""

import json
import re
import subprocess
import sys

from tests.cluster import api, stores
from tests.cluster.support import EVERYTHING, paste, private_network
from tests.image.support import ROOT, SMALL, junit, output, run
from tests.support.servers import eventually

FIRST_RELEASE = "77b0df1"
FLAGS = " ".join(SMALL)
MINE = {"NAME": "mine", "STORAGE_URI": "hf://private/chat:v1", "MEMORY": "6Gi", "CPUS": 1, "FLAGS": FLAGS}
JOB = {"PYTHON": sys.executable, "EXAMPLE": "smollm2", "FLAGS": FLAGS, "WAIT": 900}


def answer(site, name, key, **options):
    question = {"messages": [{"role": "user", "content": "What is the capital of France?"}], "temperature": 0}
    headers = {"Authorization": f"Bearer {key}"}
    reply = site.ask(name, "/v1/chat/completions", question | {"max_tokens": 12}, headers=headers, **options)
    return reply.json()["choices"][0]["message"]["content"]


def job_namespaces():
    return output("kubectl", "get", "namespaces", "--selector=vllm-spyre/smoke-test", "--output=name")


class TestLlmD:
    release = "kserve-0.17"

    def test_it_has_tmp_and_ibms_set_up_and_a_named_secret(self, site):
        """Only the stand-in for IBM's script, which writes to /tmp, makes the simulated card run the model."""
        site.restrict()
        values = {"HF_TOKEN": stores.HUB_TOKEN + "\n", "HF_ENDPOINT": stores.PUBLIC_HUB}
        api.make("v1", "Secret", "hub", site.name, stringData=values)
        printed = site.make("deploy", COMPONENTS="llm-d", REPLICAS=1, STORAGE_SECRET="hub", **MINE)
        assert [model["id"] for model in paste(printed)["data"]] == ["mine", f"publishers/{site.name}/models/mine"]
        assert "Paris" in answer(site, "mine", site.key())


class TestKServe:
    release = "kserve-0.20"

    def test_gated_weights_through_a_proxy_with_a_private_ca(self, site, spy):
        site.restrict()
        env = spy.env | private_network() | {"HF_ENDPOINT": stores.PRIVATE_HUB, "HF_TOKEN": stores.HUB_TOKEN}
        flags = FLAGS + ' --override-generation-config={"max_new_tokens": 3} --served-model-name org/chat'
        settings = MINE | {"FLAGS": flags, "COMPONENTS": "keda"}
        printed = [site.make(target, env=env, **settings) for target in ("manifests", "deploy")]
        assert re.search("Fetching the weights.*Loading the weights.*Compiling.*Ready after", printed[1], re.DOTALL)
        assert [model["id"] for model in paste(printed[1])["data"]] == ["org/chat"]
        assert answer(site, "mine", site.key()) == "The capital of"
        spy(site, *printed)

        metrics = site.ask("mine", "/metrics").text
        queries = json.dumps([site.get(kind)[0]["spec"] for kind in ("prometheusrules", "isvc")])
        used = set(re.findall(r"(?:vllm:|spyre_)\w+(?=\{)", queries))
        assert len(used) >= 5 and used <= set(re.findall(r"^[\w:]+", metrics, re.MULTILINE))
        assert re.search(r'^vllm:num_requests_waiting\{.*model_name="org/chat"', metrics, re.MULTILINE)
        assert r"model_name=\"org/chat\"" in queries

    def test_a_namespace_of_the_first_release_upgrades_in_place(self, site, tmp_path):
        subprocess.run(f"git archive {FIRST_RELEASE} | tar -x -C {tmp_path}", shell=True, check=True, cwd=ROOT)
        settings = {"EXAMPLE": "smollm2", "FLAGS": FLAGS, "COMPONENTS": "compile-cache,network-policy"}
        site.make("deploy", cwd=tmp_path, env={"PYTHONPATH": ""}, **settings)
        key, cache, old_pod = site.key(), site.compile_cache(), site.pod("smollm2")
        [old_service] = site.get("isvc")
        (cache / "graph").write_text("compiled by the first release")
        assert site.names("servingruntimes") == {"ServingRuntime/vllm-spyre"}

        # Another service comes and goes, and takes nothing that the old one may need.
        before = site.names(EVERYTHING)
        site.echo("guest", OVERLAY="cpu")
        site.make("undeploy", NAME="guest")
        eventually(lambda: site.names(EVERYTHING) == before)

        settings["COMPONENTS"] = "compile-cache"
        job = subprocess.Popen(site.command("precompile", settings), cwd=ROOT, stdout=subprocess.PIPE, text=True)
        [pod] = eventually(lambda: site.get("pods", "--selector=job-name"))
        assert "ibm.com" not in json.dumps(pod["spec"]) and "Paris" in answer(site, "smollm2", key)
        assert "Compiling" in job.communicate()[0] and job.returncode == 0
        [entry] = json.loads((cache / "pre_compiled_cache_catalog.json").read_text())
        assert entry["data"]["VLLM_DT_MAX_CONTEXT_LEN"] == 512
        assert site.pod("smollm2")["metadata"]["uid"] == old_pod["metadata"]["uid"]

        site.make("deploy", **settings)
        assert site.get("isvc")[0]["metadata"]["uid"] == old_service["metadata"]["uid"]
        assert site.names("servingruntimes,netpol") == {"ServingRuntime/vllm-spyre-smollm2"}
        assert "Paris" in answer(site, "smollm2", key)
        in_pod = ["kubectl", "exec", f"--namespace={site.name}", site.pod("smollm2")["metadata"]["name"], "--"]
        assert output(*in_pod, "cat", "/mnt/compiled/graph") == "compiled by the first release"
        # What the Job compiled is what this server asks for.
        strict = ["env", "VLLM_SPYRE_REQUIRE_PRECOMPILED_DECODERS=1", "bash", "-c", 'vllm-spyre check "$@"', "--"]
        run(*in_pod, *strict, *site.pod("smollm2")["spec"]["containers"][0]["args"])

    def test_the_prow_job_passes(self, site, tmp_path):
        credentials = tmp_path / "registry.json"
        credentials.write_text('{"auths": {"localhost": {"auth": "c2VjcmV0OnNlY3JldA=="}}}')
        run("prow/smoke-test.sh", ARTIFACT_DIR=tmp_path / "out", PULL_SECRET_FILE=credentials, **JOB)
        passed, failed = junit(tmp_path / "out/junit_smoke.xml")
        assert {"test_chat", "test_runs_on_the_expected_back_end"} <= passed and not failed
        saved = {file.name: file.read_text() for file in (tmp_path / "out").iterdir()}
        assert '<property name="backend" value="sendnn"' in saved["junit_smoke.xml"]
        assert re.search(r"ibm.com/spyre_pf: +1", saved["pods.txt"]) and "Scheduled" in saved["events.txt"]
        keys = r"c2VjcmV0OnNlY3JldA|(?<![\w:/])[0-9a-f]{64}\b"
        assert not re.search(keys, "".join(saved.values())), "a key was saved"
        eventually(lambda: not job_namespaces())

    def test_a_broken_model_fails_the_prow_job_and_leaves_its_logs(self, site, tmp_path):
        done = run(
            "prow/smoke-test.sh", check=False, ARTIFACT_DIR=tmp_path, STORAGE_URI="hf://example/truncated", **JOB
        )
        assert done.returncode and "keeps failing" in done.stdout and "model.safetensors" in done.stdout
        assert junit(tmp_path / "junit_deploy.xml") == (set(), {"ready"})
        assert any("model.safetensors" in log.read_text() for log in tmp_path.glob("*.kserve-container*.log"))
        eventually(lambda: not job_namespaces())
