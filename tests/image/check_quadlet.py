"""`make test-image`: the Quadlet unit, through podman's generator, and the service's commands on the simulated card."""

import json
import os
import re
import shlex
import shutil
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.image import pods
from tests.image.support import ONE_THREAD, ROOT, SPYRE, healthy, image, output, run, unique_name
from tests.support.servers import eventually

pytestmark = SPYRE


@pytest.fixture(scope="module")
def service():
    """The keys of the service that the generator makes for a user."""
    generator = shutil.which("quadlet", path=f"{os.environ['PATH']}:/usr/libexec/podman")
    assert generator, "podman 5's generator, libexec/podman/quadlet, is not on PATH. See docs/ci.md."
    text = run(generator, "-user", "-dryrun", QUADLET_UNIT_DIRS=ROOT / "quadlet", PODMAN="podman").stdout
    return dict(re.findall(r"^(\w+)=(.*)", text.partition("\n[Service]\n")[2], re.MULTILINE))


def command(line, changes):
    """A line of a service as systemd splits it, with each of `changes` made."""
    for old, new in changes.items():
        assert old in line
        line = line.replace(old, str(new))
    return [word.replace(r"\x20", " ") for word in shlex.split(line)]


def test_it_has_ibms_settings_for_cards(service):
    settings = ["--device /dev/vfio", "--userns keep-id", "--group-add keep-groups", "--ulimit memlock=-1:-1"]
    settings += ["--security-opt label=disable", "--pids-limit 0", "--shm-size 2g"]
    assert [setting for setting in settings if f" {setting} " not in service["ExecStart"]] == []
    assert service["LimitMEMLOCK"] == "infinity"


def test_each_timeout_of_a_stop_outlasts_the_one_inside_it(service):
    server, podman = (int(re.search(rf"--{n}-timeout[ =](\d+)", service["ExecStart"])[1]) for n in ("shutdown", "stop"))
    assert server + 10 <= podman <= int(service["TimeoutStopSec"]) - 10


@pytest.fixture
def name():
    """For the container, its secret and its volume."""
    name = unique_name()
    run("podman", "secret", "create", f"{name}-api-key", "-", stdin=f"{pods.KEY}\n")
    yield name
    run("podman", "rm", "--force", "--time=0", name, check=False)
    run("podman", "secret", "rm", f"{name}-api-key")
    run("podman", "volume", "rm", "--force", f"{name}-cache")


def test_the_service_serves_and_its_stop_lets_a_reply_finish(service, name, tmp_path):
    model = pods.tiny_granite(tmp_path / "models/granite-3.3-8b-instruct")
    (devices := tmp_path / "vfio").mkdir()
    os.mknod(devices / "vfio", stat.S_IFCHR | 0o666, os.stat("/dev/null").st_rdev)
    changes = {
        "%h": tmp_path,
        "localhost/vllm-spyre:dev": f"--env=CARD_TIME_SCALE=1 {ONE_THREAD} {image('Containerfile.spyre')}",
        **{f" vllm-spyre{rest}": f" {name}{rest}" for rest in (" ", "-api-key", "-cache")},
        # These need a card, a user's session under systemd, and the right to raise a limit.
        "--device /dev/vfio": f"--device {devices}:/dev/vfio",
        "--userns keep-id": "--user 1234:1234",
        "--cgroups=split": "",
        "--ulimit memlock=-1:-1": "",
    }
    pod = pods.Pod(name, "http://127.0.0.1:8000", "granite", pods.KEY)

    def health_check():
        return run("podman", "healthcheck", "run", name, check=False)

    def health():
        [state] = json.loads(output("podman", "inspect", "--format=[{{json .State}}]", name))
        return state["Health"]["Status"], state["Health"]["Log"][-1]["ExitCode"]

    with pods.own_network(), ThreadPoolExecutor(1) as pool:
        run(*command(service["ExecStart"], changes))
        for _ in range(5):  # more failures than the unit allows a server that has started
            health_check()
        assert health() == ("starting", 1)
        eventually(lambda: healthy(pod.url), 300)
        assert health_check().returncode == 0 and health() == ("healthy", 0)
        refused = run("podman", "exec", name, "/opt/vllm/share/healthcheck", f"{pod.url}/v1/models", check=False)
        assert refused.returncode == 1 and "401" in refused.stdout
        run("podman", "exec", name, "sh", "-c", "test -c /dev/vfio/vfio && test -w $TORCH_SENDNN_CACHE_DIR")
        pods.check_decoder(pod, model)

        options = {"max_tokens": 300, "ignore_eos": True, "stream_options": {"include_usage": True}}
        lines = filter(None, pod.post("/v1/completions", stream=True, prompt="w3", **options).iter_lines())
        next(lines)
        stop = pool.submit(run, *command(service["ExecStop"], {"vllm-spyre": name}))
        began = time.monotonic()
        eventually(lambda: pod.get("/ready").status_code == 503, 10)
        *_, last, usage, done = (line.removeprefix(b"data: ") for line in lines)
        assert time.monotonic() - began > 10, "podman's default timeout would have let this reply finish too"
        assert json.loads(last)["choices"][0]["finish_reason"] == "length"
        assert (json.loads(usage)["usage"]["completion_tokens"], done) == (300, b"[DONE]")
        stop.result()
        assert not healthy(pod.url)
