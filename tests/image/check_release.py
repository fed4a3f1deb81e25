"""`make test-release`: release the last commit to a registry in a network of its own, and use it as a user would."""

import base64
import json
import os
import subprocess
from contextlib import suppress
from unittest import mock

import pytest
import requests
import yaml

from tests.image import pods
from tests.image.support import BASES, CHAT_MODEL, CHUNK, ROOT, SMALL, build, container, copy_model, output, run, smoke
from tests.support.servers import eventually

HOST, VERSION, FILE = "127.0.0.1:5000", "90.0.0", "Dockerfile.ubi"
REPOSITORY = f"{HOST}/you/vllm-spyre-cpu"


def answers():
    with suppress(requests.ConnectionError):
        return requests.get(f"http://{HOST}/v2/", timeout=5).ok


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With all that needs the real network: the model, and the layers that download."""
    folder = tmp_path_factory.mktemp("release")
    copy_model(CHAT_MODEL, folder / "model")
    run("git", "clone", "--quiet", ROOT, folder / "clone")
    build(FILE, "--target=environment", cwd=folder / "clone")
    return folder


@pytest.fixture(scope="module", autouse=True)
def registry(folder):
    config = {"version": 0.1, "storage": {"filesystem": {"rootdirectory": str(folder / "store")}}}
    (folder / "registry.yaml").write_text(yaml.safe_dump(config | {"http": {"addr": HOST}}))
    (folder / "registries.conf").write_text(f'[[registry]]\nlocation = "{HOST}"\ninsecure = true\n')
    env = {"CONTAINERS_REGISTRIES_CONF": str(folder / "registries.conf"), "COSIGN_PASSWORD": "pa$$ word"}
    command = ["docker-registry", "serve", folder / "registry.yaml"]
    with pods.own_network(), mock.patch.dict(os.environ, env), (folder / "registry.log").open("w") as log:
        server = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            eventually(answers)
            yield
        finally:
            server.kill()
            server.wait()


def release(folder, check=False):
    settings = {"REGISTRY": f"{HOST}/you", "COSIGN_KEY": folder / "cosign.key", "IMAGES": "cpu", **BASES[FILE]}
    settings["ARTIFACT_DIR"] = folder
    return run("make", "release", *(f"{n}={v}" for n, v in settings.items()), cwd=folder / "clone", check=check)


@pytest.fixture(scope="module")
def pinned(folder):
    clone = folder / "clone"
    run("cosign", "generate-key-pair", cwd=folder)
    changelog = (clone / "CHANGELOG.md").read_text()
    (clone / "CHANGELOG.md").write_text(changelog if "## Unreleased" in changelog else f"## Unreleased\n{changelog}")
    run("make", "version", f"VERSION={VERSION}", cwd=clone)
    assert "clean tree" in release(folder).stdout
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qam", "Release", cwd=clone)
    release(folder, check=True)
    return (folder / "release/vllm-spyre-cpu.image").read_text().strip()


def cosign(action, image, folder, *options, key="release/cosign.pub"):
    line = ["cosign", action, f"--key={folder / key}", "--insecure-ignore-tlog", *options, image]
    return subprocess.run(line, capture_output=True, text=True)


def own_image(pinned):
    [entry] = json.loads(output("podman", "manifest", "inspect", pinned))["manifests"]
    return f"{REPOSITORY}@{entry['digest']}"


def test_the_tag_the_list_and_its_image_are_signed(pinned, folder):
    for image in (f"{REPOSITORY}:{VERSION}", pinned, own_image(pinned)):
        done = cosign("verify", image, folder)
        assert done.returncode == 0, done.stderr


def test_another_key_does_not_verify(pinned, folder):
    run("cosign", "generate-key-pair", "--output-key-prefix=other", cwd=folder)
    assert cosign("verify", pinned, folder, key="other.pub").returncode


def test_the_sbom_is_attached(pinned, folder):
    done = cosign("verify-attestation", own_image(pinned), folder, "--type=spdxjson")
    assert done.returncode == 0, done.stderr
    packages = json.loads(base64.b64decode(json.loads(done.stdout)["payload"]))["predicate"]["packages"]
    assert {package["name"]: package.get("versionInfo") for package in packages}["vllm-spyre-distro"] == VERSION


def test_the_manifests_name_the_digest(pinned, folder):
    objects = yaml.safe_load_all((folder / "release/vllm-spyre-cpu.yaml").read_text())
    [runtime] = [found for found in objects if found["kind"] == "ServingRuntime"]
    assert [entry["image"] for entry in runtime["spec"]["containers"]] == [pinned]


def test_a_version_is_released_once(pinned, folder):
    done = release(folder)
    assert done.returncode and "exists already" in done.stdout


def test_the_image_is_pulled_by_digest_and_serves(pinned, folder):
    run("podman", "pull", "--quiet", pinned)
    assert json.loads(output("podman", "image", "inspect", pinned))[0]["Labels"]["version"] == VERSION
    with container(pinned, folder / "model", "/mnt/models", *SMALL) as (_, url):
        assert "test_chat" in smoke(url, folder, SMOKE_BACKEND="eager", SMOKE_CHUNK=CHUNK)[0]


def test_a_mirror_keeps_the_digest(pinned, tmp_path):
    copy = ["skopeo", "copy", "--all", "--preserve-digests", "--src-tls-verify=false", "--dest-tls-verify=false"]
    mirror = f"{HOST}/mirror/vllm-spyre-cpu"
    run(*copy, f"docker://{pinned}", f"dir:{tmp_path}/saved")
    run(*copy, f"dir:{tmp_path}/saved", f"docker://{mirror}:{VERSION}")
    assert own_image(pinned.replace(REPOSITORY, mirror)) == own_image(pinned)


def test_a_changed_image_does_not_verify(pinned, folder, tmp_path):
    tag = f"{REPOSITORY}:{VERSION}"
    run("podman", "build", "--file=-", "--tag=localhost/changed", tmp_path, stdin=f"FROM {pinned}\nENV CHANGED=1\n")
    run("podman", "push", "--quiet", "localhost/changed", tag)
    done = cosign("verify", tag, folder)
    assert done.returncode and "no signatures found" in done.stderr
    assert "already" in release(folder).stdout, "an image that is no list holds its tag too"
