"""`make deploy` and its kin on a real kubelet. The pods run an echo server, so that there can be many."""

import json
import os
import subprocess

from tests.cluster import api, stores
from tests.cluster.support import CARDS, EVERYTHING, MEANT, TYPED, paste, private_network
from tests.image.support import ROOT, STAND_IN, output, run
from tests.support.servers import eventually

S3_KEYS = {"AWS_ACCESS_KEY_ID": stores.S3_KEY_ID, "AWS_SECRET_ACCESS_KEY": stores.S3_KEY}


class TestSeveralServices:
    release = "kserve-0.20"

    def test_each_keeps_its_own_runtime_and_what_it_uses(self, site):
        site.echo("first", COMPONENTS="keda,network-policy,compile-cache")
        first, everything = site.pod("first"), site.names(EVERYTHING)
        assert site.get("endpointslices", "-lkubernetes.io/service-name=vllm-spyre-metrics")[0]["endpoints"]
        site.echo("second", OVERLAY="cpu", COMPONENTS="monitoring,expose")
        second = site.pod("second")
        assert site.pod("first")["metadata"]["uid"] == first["metadata"]["uid"]
        for pod, backend in ((first, "sendnn"), (second, "eager")):
            assert {"name": "VLLM_SPYRE_DYNAMO_BACKEND", "value": backend} in pod["spec"]["containers"][0]["env"]

        # A component that makes no part of the pod comes and goes with no restart.
        printed = site.echo("second", OVERLAY="cpu", COMPONENTS="expose")
        assert site.pod("second")["metadata"]["uid"] == second["metadata"]["uid"]
        assert "port-forward" not in printed and paste(printed)["argv"]
        assert everything <= site.names(EVERYTHING), "the first still uses all that"

        site.echo("first", COMPONENTS="monitoring")
        dropped = {name for name in everything if name.endswith("-keda") or name.startswith("NetworkPolicy")}
        assert len(dropped) == 5 and everything - site.names(EVERYTHING) == dropped
        assert "autoScaling" not in site.get("isvc", "first")[0]["spec"]["predictor"]
        assert "compiled" not in json.dumps(site.pod("first")["spec"])

        assert "all that they use: second" in site.make("undeploy", NAME="first")
        left = {"InferenceService/second", "ServingRuntime/vllm-spyre-second", "Service/second-predictor"}
        eventually(
            lambda: site.names(EVERYTHING) == left | {"Secret/vllm-spyre-api-key", "Secret/vllm-spyre-second-download"}
        )
        site.make("undeploy", NAME="second")
        eventually(lambda: site.names(f"{EVERYTHING},pvc") == {"PersistentVolumeClaim/vllm-spyre-compiled"})

    def test_a_rollout_needs_no_spare_card_nor_does_a_change_to_llm_d(self, site):
        site.echo("all", CARDS=CARDS)
        assert "old pod is finishing" in site.echo("all", FLAGS=f"-tp {CARDS} --new")
        assert "--new" in site.ask("all").json()["argv"]
        site.echo("all", CARDS=CARDS, COMPONENTS="llm-d", REPLICAS=1)
        assert site.names("isvc,servingruntimes,llminferenceservices") == {"LLMInferenceService/all"}
        printed = site.echo("all", CARDS=CARDS, COMPONENTS="llm-d", REPLICAS=1, FLAGS="--new", check=False)
        assert "llm-d starts a new pod before it stops an old one" in printed


class TestStorage:
    release = "kserve-0.20"

    def test_s3_through_a_proxy_with_a_private_ca(self, site, spy):
        site.restrict()
        env = spy.env | S3_KEYS | private_network() | {"AWS_ENDPOINT_URL": stores.PRIVATE_S3}
        settings = {"STORAGE_URI": "s3://models/example/stub", "COMPONENTS": "compile-cache", "MEMORY": "1Gi"}
        printed = [site.echo("s3", target, env=env, **settings) for target in ("manifests", "precompile", "deploy")]
        assert site.ask("s3").json()["files"] == ["config.json"]
        assert json.loads((site.compile_cache() / "echo.json").read_text())["files"] == ["config.json"]
        assert "AWS_" not in json.dumps(site.pod("s3")["spec"]["containers"]), "the server needs no key"
        spy(site, *printed)

        # A shell without the keys changes nothing. A wrong key makes a new pod, which says so.
        uid = site.pod("s3")["metadata"]["uid"]
        assert "Keeping AWS_ACCESS_KEY_ID" in site.echo("s3", env=private_network(), **settings)
        assert site.pod("s3")["metadata"]["uid"] == uid
        printed = site.echo("s3", env=env | {"AWS_SECRET_ACCESS_KEY": "wrong"}, check=False, **settings)
        assert "download keeps failing" in printed and "403" in printed

    def test_a_claim_and_a_modelcar_reach_the_server_and_the_job(self, site):
        site.create()
        spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
        api.make("v1", "PersistentVolumeClaim", "models", site.name, spec=spec)
        for name, uri in (("claim", "pvc://models/example/stub"), ("car", f"oci://{STAND_IN}:modelcar")):
            settings = {"STORAGE_URI": uri, "COMPONENTS": "compile-cache", "FLAGS": TYPED}
            site.echo(name, "precompile", **settings)
            compiled = json.loads((site.compile_cache() / "echo.json").read_text())
            assert compiled["files"] == ["config.json"] and compiled["argv"][1:] == [
                "precompile",
                "/mnt/models",
                *MEANT,
            ]
            assert not site.names("jobs")
            assert paste(site.echo(name, **settings))["files"] == ["config.json"]
            (site.compile_cache() / "echo.json").unlink()


class TestStopsWithTheCause:
    """WAIT is 900 s, so the message of a run that waited it out would start otherwise."""

    release = "kserve-0.20"

    def refusal(self, site, **settings):
        printed = site.echo("stuck", check=False, **settings)
        assert "(WAIT)" not in printed
        return printed

    def test_a_quota_and_then_none(self, site):
        site.create()
        api.make("v1", "ResourceQuota", "small", site.name, spec={"hard": {"limits.memory": "100Mi"}})
        eventually(lambda: site.get("quota")[0].get("status"))
        assert "exceeded quota: small" in self.refusal(site)
        run("kubectl", "delete", "quota", "small", f"--namespace={site.name}")
        site.echo("stuck")

    def test_pod_security(self, site):
        site.restrict()
        printed = self.refusal(site, STORAGE_URI="s3://models/example/stub")
        assert 'violates PodSecurity "restricted' in printed and "set DOWNLOAD_IMAGE" in printed

    def test_an_image_that_cannot_be_pulled(self, site):
        assert "127.0.0.1:1/none:1 cannot be pulled" in self.refusal(site, IMAGE="127.0.0.1:1/none:1")

    def test_no_node_with_cards(self, site):
        printed = self.refusal(site, CARDS=CARDS * 2)
        assert "8 ibm.com/spyre_pf" in printed and "Insufficient ibm.com/spyre_pf" in printed

    def test_a_claim_that_is_missing(self, site):
        assert '"none" not found' in self.refusal(site, STORAGE_URI="pvc://none/model")

    def test_a_crash_and_too_little_memory(self, site):
        assert "told to crash" in self.refusal(site, FLAGS="--crash")
        assert "Raise MEMORY" in self.refusal(site, FLAGS="--hog")

    def test_a_job_that_fails_or_is_refused(self, site):
        settings = {"target": "precompile", "COMPONENTS": "compile-cache"}
        assert "told to crash" in self.refusal(site, FLAGS="--crash", **settings)
        site.restrict()
        assert "violates PodSecurity" in self.refusal(site, STORAGE_URI="s3://models/example/stub", **settings)
        site.make("undeploy", NAME="stuck")
        assert not site.names("jobs")

    def test_a_wrong_setting_makes_nothing(self, site):
        assert "conflicts" in self.refusal(site, CARDS=2, FLAGS="-tp 4")
        assert "Shorten NAME or NAMESPACE by 1" in site.echo("n" * (53 - len(site.name)), check=False)
        assert api.get("v1", "Namespace", name=site.name) is None

    def test_an_aborted_prow_job_cleans_up(self, site, tmp_path):
        env = os.environ | {"ARTIFACT_DIR": str(tmp_path), "IMAGE": f"{STAND_IN}:pause", "EXAMPLE": "smollm2"}
        job = subprocess.Popen(["prow/smoke-test.sh"], cwd=ROOT, env=env)
        eventually(lambda: "smollm2" in output("kubectl", "get", "isvc", "--all-namespaces"))
        job.terminate()
        assert job.wait(120) != 0
        eventually(lambda: not output("kubectl", "get", "namespaces", "--selector=vllm-spyre/smoke-test", "-oname"))


class TestOpenShiftAI:
    release = "rhoai-3.3"

    def test_a_connection(self, site):
        """As the dashboard makes it, with no region."""
        site.restrict()
        labels = {"opendatahub.io/managed": "true", "opendatahub.io/dashboard": "true"}
        metadata = {"labels": labels, "annotations": {"opendatahub.io/connection-type": "s3"}}
        values = S3_KEYS | {"AWS_S3_ENDPOINT": stores.PUBLIC_S3, "AWS_S3_BUCKET": "models", "AWS_DEFAULT_REGION": ""}
        api.make("v1", "Secret", "store", site.name, metadata, stringData=values)
        settings = {"STORAGE_URI": "s3://models/example/stub", "MEMORY": "1Gi"}
        assert "no Secret stor in" in site.echo("connected", STORAGE_SECRET="stor", check=False, **settings)
        assert "has no key HF_TOKEN" in site.echo("connected", STORAGE_SECRET="store", check=False)
        assert paste(site.echo("connected", STORAGE_SECRET="store", **settings))["files"] == ["config.json"]
        site.make("undeploy", NAME="connected")
        assert site.names("secrets") == {"Secret/store"}

    def test_a_name_that_is_too_long_for_the_proxy(self, site):
        assert "Shorten NAME to 36" in site.echo("n" * 37, check=False)
        assert api.get("v1", "Namespace", name=site.name) is None

    def test_the_dashboard(self, site):
        site.create()
        assert "cannot name a scheduler" in site.make("deploy-dashboard")
        assert site.names("templates,hardwareprofiles") == {"Template/vllm-spyre", "HardwareProfile/ibm-spyre"}


class TestNewerOpenShiftAI:
    release = "rhoai-3.4"

    def test_a_failed_condition(self, site):
        """KServe names a volume of the proxy after the service, and this release cannot be told from the next."""
        printed = site.echo("n" * 40, check=False)
        assert "KServe reports PredictorReady: ReconcileFailed" in printed and "Shorten NAME" in printed
