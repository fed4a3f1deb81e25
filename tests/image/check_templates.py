"""`make test-image`: the Spyre image in templates that were written for another image, on the simulated card.

The commands, arguments, variables and mounts are those of the Spyre runtimes in
red-hat-data-services/odh-model-controller, and of the podman pods in IBM/project-ai-services.
"""

import pytest
import transformers as hf

from tests.image import pods
from tests.image.support import SPYRE, image, output, run
from tests.support import checkpoints

pytestmark = SPYRE

QUIET = {"TOKENIZERS_PARALLELISM": "false", "DTLOG_LEVEL": "error", "TORCH_SENDNN_LOG": "CRITICAL"}
WARM_UP = {"VLLM_SPYRE_WARMUP_BATCH_SIZES": 4, "VLLM_SPYRE_WARMUP_PROMPT_LENS": 1024}
X86 = QUIET | WARM_UP | {"FLEX_COMPUTE": "SENTIENT", "FLEX_DEVICE": "PF", "VLLM_SPYRE_WARMUP_NEW_TOKENS": 256}
S390X = QUIET | {
    "FLEX_DEVICE": "VF",
    "VLLM_SPYRE_USE_CB": 1,
    "VLLM_SPYRE_REQUIRE_PRECOMPILED_DECODERS": 1,
    "TORCH_SENDNN_CACHE_ENABLE": 1,
}
ARGS = ["--model=/mnt/models", "--port=8000", "--served-model-name=mine"]
SHM = "--shm-size=2g"  # with none, podman gives 64 MiB, as Kubernetes does
CACHE = "/opt/ibm/spyre/models/cache"
CARDS = ["0301:50:00.0", "0302:60:00.0", "0303:70:00.0", "0304:80:00.0"]


@pytest.fixture(scope="module")
def granite(tmp_path_factory):
    return pods.tiny_granite(tmp_path_factory.mktemp("granite"))


def variables(env):
    return [f"--env={name}={value}" for name, value in env.items()]


def openshift(model, env, *options, cards=1):
    """As OpenShift runs a template that has no security context, and mounts no /tmp. The arguments follow."""
    env = {"HF_HOME": "/tmp/hf_home", "PCIDEVICE_IBM_COM_AIU_PF": ",".join(CARDS[:cards])} | env
    restricted = ["--user=1000990000:0", "--passwd=false", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
    return [*restricted, f"--volume={model}:/mnt/models:ro,z", *variables(env), *options, image("Containerfile.spyre")]


def has_senlib(pod):
    return ".senlib.json" in output("podman", "exec", pod.name, "ls", "-A", "/tmp").split()


def test_x86_with_an_embedder_that_is_shorter_than_its_warm_up(tmp_path):
    model = pods.tiny_model("roberta", tmp_path)
    env = X86 | {"VLLM_SPYRE_REQUIRE_PRECOMPILED_DECODERS": 0}
    with pods.pod([*openshift(model, env, "--tmpfs=/opt/ibm/spyre/models"), *ARGS], 8000, "mine") as pod:
        pods.check_embedder(pod, model, longest=512)
        assert "VLLM_SPYRE_WARMUP_PROMPT_LENS is cut to the 512 tokens" in pod.log()
        assert has_senlib(pod)


def test_x86_of_2_25_with_two_cards_and_no_shared_memory_mounted(granite):
    arguments = ["/mnt/models", *ARGS[1:], "--tensor-parallel-size=2"]
    with pods.pod([*openshift(granite, X86, cards=2), *arguments], 8000, "mine") as pod:
        assert output("podman", "exec", pod.name, "df", "-m", "--output=size", "/dev/shm").split()[1] in ("63", "64")
        pods.check_decoder(pod, granite)
        assert "VLLM_SPYRE_WARMUP_NEW_TOKENS is not used" in pod.log()


def test_ppc64le(granite):
    with pods.pod([*openshift(granite, {}, SHM), *ARGS], 8000, "mine") as pod:
        pods.check_decoder(pod, granite)


class TestS390x:
    @pytest.fixture(scope="class")
    @classmethod
    def cache(cls, granite, tmp_path_factory):
        """Graphs that were compiled as docs/drop-in.md says."""
        (folder := tmp_path_factory.mktemp("context") / "cache").mkdir()
        folder.chmod(0o777)
        mounts = [f"--volume={granite}:/mnt/models:ro,z", f"--volume={folder}:{CACHE}:z"]
        command = ["--entrypoint=bash", image("Containerfile.spyre"), "-c", "vllm-spyre precompile /mnt/models"]
        run("podman", "run", "--rm", "--network=none", *mounts, *command)
        return folder

    def test_with_no_graphs_it_says_what_to_mount(self, granite):
        done = run("podman", "run", "--rm", "--network=none", *openshift(granite, S390X, SHM), *ARGS, check=False)
        assert done.returncode == 1 and "Traceback" not in done.stdout
        assert f"{CACHE} has no pre_compiled_cache_catalog.json. Mount the folder" in done.stdout

    def test_from_3_4_with_the_graphs_in_the_image(self, granite, cache):
        *options, base = openshift(granite, S390X, SHM)
        file, tag = f"FROM {base}\nCOPY cache {CACHE}\n", f"{base}-graphs"
        run("podman", "build", "--file=-", f"--tag={tag}", cache.parent, stdin=file)
        with pods.pod([*options, tag, *ARGS], 8000, "mine") as pod:
            pods.check_decoder(pod, granite)
            assert not has_senlib(pod)

    def test_up_to_3_3_it_runs_vllms_module(self, granite, cache):
        mount = f"--volume={cache}:{CACHE}:ro,z"
        options = openshift(granite, S390X | {"VLLM_API_KEY": pods.KEY}, SHM, mount, "--entrypoint=/bin/bash")
        script = 'source /etc/profile.d/ibm-aiu-setup.sh && exec python3 -m vllm.entrypoints.openai.api_server "$@"'
        with pods.pod([*options, "-c", script, "--", *ARGS], 8000, "mine", pods.KEY) as pod:
            pods.check_decoder(pod, granite)
            assert not has_senlib(pod)


def ibm(model, cards, env, *options):
    """With IBM's keep-id, the server is the host's user, who is not in group 0. The script follows."""
    env = env | {
        "VLLM_MODEL_PATH": "/models/ibm/mine",
        "AIU_WORLD_SIZE": cards,
        "AIU_PCIE_IDS": " ".join(CARDS[:cards]),
    }
    options = ["--user=1234:1234", "--shm-size=64g", f"--volume={model}:/models/ibm/mine:ro,z", *options]
    return [*options, *variables(env), "--entrypoint=/bin/bash", image("Containerfile.spyre"), "-c"]


def test_ibms_pod_for_a_decoder_on_four_cards(granite, tmp_path):
    (secret := tmp_path / "apiKey").write_text(pods.KEY)
    env = {"VLLM_SPYRE_USE_CB": 1, "MAX_MODEL_LEN": 32768, "MAX_BATCH_SIZE": 32, "MASTER_PORT": 12355}
    options = ibm(granite, 4, env, "--memory=150g", f"--volume={secret}:/etc/secret/vllm-secret/apiKey:ro,z")
    script = (
        "export VLLM_API_KEY=$(cat /etc/secret/vllm-secret/apiKey)\n"
        "exec /opt/app-root/spyre_entrypoint.sh --model ${VLLM_MODEL_PATH} -tp ${AIU_WORLD_SIZE} "
        "--max-model-len ${MAX_MODEL_LEN} --max-num-seqs ${MAX_BATCH_SIZE} --served-model-name ibm/mine --port 8000\n"
    )
    with pods.pod([*options, script], 8000, "ibm/mine", pods.KEY) as pod:
        pods.check_decoder(pod, granite)
        assert len({event["pid"] for event in pod.card_events() if event["event"] == "decode"}) == 4


def test_ibms_pod_for_a_reranker(tmp_path):
    config = hf.XLMRobertaConfig(**checkpoints.ROBERTA | {"max_position_embeddings": 8194}, num_labels=1)
    model = pods.tiny_model("xlm-reranker", tmp_path, config)
    env = WARM_UP | {"VLLM_SPYRE_USE_CHUNKED_PREFILL": 0, "MASTER_PORT": 12356}
    script = (
        "/opt/app-root/spyre_entrypoint.sh --model ${VLLM_MODEL_PATH} -tp ${AIU_WORLD_SIZE} "
        "--served-model-name ibm/mine --port 8002\n"
    )
    with pods.pod([*ibm(model, 1, env, "--memory=5g"), script], 8002, "ibm/mine") as pod:
        pods.check_reranker(pod, model)
        # What `podman kube play` makes of the pod's liveness probe.
        run("podman", "exec", pod.name, "sh", "-c", "curl -f http://localhost:8002/health || exit 1")
