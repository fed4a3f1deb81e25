"""Images, models and servers for the slow checks, which pytest runs only when they are named."""

import contextlib
import fcntl
import functools
import os
import shutil
import subprocess
import sys
import uuid
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest
import requests
from huggingface_hub import snapshot_download

from benchmarks.commands import free_port
from tests.support.servers import eventually

ROOT = Path(__file__).resolve().parents[2]
STAND_IN = "localhost/vllm-spyre-stand-in"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The simulated card runs every padded chunk in fp16 on the CPU, which is slow at the usual 512 tokens.
CHUNK = 128
SMALL = (f"--max-num-batched-tokens={CHUNK}", "--max-model-len=512", "--max-num-seqs=4")
OVERTAKING = "test_a_short_prompt_goes_between_the_chunks_of_a_long_one"
# Two workers run the tests, and each builds one image.
CPU, SPYRE = pytest.mark.xdist_group("cpu"), pytest.mark.xdist_group("spyre")
# torch's threads spin while they wait for each other, which is slow beside the other worker.
ONE_THREAD = "--env=VLLM_SPYRE_NUM_CPUS=1"
BASES = {
    "Dockerfile.ubi": {"BASE_IMAGE": f"{STAND_IN}:ubi-minimal", "BUILD_IMAGE": f"{STAND_IN}:ubi"},
    "Containerfile.spyre": {"BASE_IMAGE": f"{STAND_IN}:spyre", "BUILD_IMAGE": ""},
}
TAGS = {"Dockerfile.ubi": "localhost/vllm-spyre-cpu:test", "Containerfile.spyre": "localhost/vllm-spyre:test"}
# As OpenShift runs a pod. Left alone, podman would add a passwd entry and more writable folders.
HARDENED = [
    *("--user=1000990000:0", "--passwd=false", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
    *("--read-only", "--read-only-tmpfs=false", "--tmpfs=/tmp:rw,exec,mode=1777", "--tmpfs=/dev/shm:rw,size=2g"),
    "--memory=6g",
]


def run(*command, check=True, stdin=None, cwd=ROOT, **env):
    """Return the finished command, with both its streams in .stdout."""
    env = os.environ | {name: str(value) for name, value in env.items()}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(list(map(str, command)), input=stdin, cwd=cwd, env=env, **streams)
    assert not (check and done.returncode), f"{command} failed:\n{done.stdout[-8000:]}"
    return done


def output(*command):
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()


@functools.cache
def stand_ins():
    script = ROOT / "tests/image/stand-in.sh"
    with script.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the second worker finds them built
        run(script, PREFETCH="", BASE_IMAGE="", BUILD_IMAGE="")


def build(file, *options, check=True, cwd=ROOT, **env):
    stand_ins()
    return run("container/image.sh", file, *options, check=check, cwd=cwd, **BASES[file] | env)


def build_with_card(tag, **options):
    """Build the Spyre image, and put the simulated card on top."""
    build("Containerfile.spyre", "--tag", f"{tag}-no-card", **options)
    layer = f"FROM {tag}-no-card\nCOPY torch_sendnn /usr/local/lib/python3.11/dist-packages/torch_sendnn\n"
    run("podman", "build", "--layers", "--file=-", f"--tag={tag}", "tests/card", stdin=layer)


@functools.cache
def image(file):
    tag = TAGS[file]
    if file == "Dockerfile.ubi":
        build(file, "--tag", tag)
    else:
        build_with_card(tag)
    return tag


def copy_model(name, folder):
    """A folder of plain files that any user can read, as KServe provides."""
    patterns = {"allow_patterns": ["*.json", "*.txt", "*.safetensors"], "ignore_patterns": ["onnx/*", "runs/*"]}
    shutil.copytree(snapshot_download(name, **patterns), folder, copy_function=shutil.copyfile)
    run("chmod", "-R", "a+rX", folder)
    return folder


def unique_name():
    return f"vllm-spyre-test-{uuid.uuid4().hex[:8]}"


@contextlib.contextmanager
def serving(command, **options):
    """Run a server on loopback and yield its address. It must exit with 0 on SIGTERM."""
    port = free_port()
    server = subprocess.Popen([*map(str, command), "--host=127.0.0.1", f"--port={port}"], **options)
    try:
        eventually(lambda: healthy(f"http://127.0.0.1:{port}") or server.poll() is not None, 900)
        assert server.poll() is None, "the server ended while starting"
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        try:
            server.wait(180)
        finally:
            server.kill()
    assert server.returncode == 0


def healthy(url):
    with contextlib.suppress(requests.RequestException):
        return requests.get(f"{url}/health", timeout=5).ok
    return False


@contextlib.contextmanager
def container(tag, model, *arguments, options=()):
    """Serve a model from a hardened container, and yield the container's name and the address."""
    name = unique_name()
    command = ["podman", "run", f"--name={name}", "--network=host", *HARDENED, "--env=HF_HUB_OFFLINE=1", ONE_THREAD]
    try:
        with serving([*command, f"--volume={model}:/mnt/models:ro,z", *options, tag, *arguments]) as url:
            yield name, url
    finally:
        run("podman", "rm", "--force", "--time=0", name, check=False)


def junit(file):
    """Return the names of the tests that passed, and of those that did not."""
    cases = {case.get("name"): len(case) for case in ElementTree.parse(file).iter("testcase")}
    return {name for name in cases if not cases[name]}, {name for name in cases if cases[name]}


def smoke(url, folder, *, check=True, **settings):
    """Run the smoke test as a user does, and return what its JUnit file says."""
    done = run("tests/smoke/run.sh", check=False, PYTHON=sys.executable, SMOKE_URL=url, ARTIFACT_DIR=folder, **settings)
    print(done.stdout)
    if check and done.returncode:
        pytest.fail("the smoke test failed", pytrace=False)
    passed, failed = junit(folder / "junit_smoke.xml")
    assert bool(failed) == bool(done.returncode)
    return passed, failed
