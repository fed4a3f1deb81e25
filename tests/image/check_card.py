"""`make test-image`: the Spyre image, hardened, on the simulated card, and how it prepares a shell."""

import json

import pytest

from tests.image import pods
from tests.image.support import (
    CHAT_MODEL,
    CHUNK,
    HARDENED,
    OVERTAKING,
    ROOT,
    SMALL,
    SPYRE,
    container,
    copy_model,
    image,
    output,
    run,
    smoke,
)

pytestmark = SPYRE

SENLIB = (ROOT / "container/senlib.json").read_text().strip()


def test_smoke_on_the_simulated_card(tmp_path):
    model = copy_model(CHAT_MODEL, tmp_path / "chat")
    with container(image("Containerfile.spyre"), model, "--model=/mnt/models", *SMALL) as (name, url):
        assert OVERTAKING in smoke(url, tmp_path, SMOKE_BACKEND="sendnn", SMOKE_CHUNK=CHUNK)[0]
        log = output("podman", "exec", name, "cat", "/tmp/etc/card.log")
    events = [json.loads(line)["event"] for line in log.splitlines()]
    assert events.count("compile") == 2 and set(events) == {"compile", "prefill", "decode"}


def test_plain_vllm_serve_works_as_llm_d_runs_it(tmp_path):
    model = pods.tiny_granite(tmp_path / "model")
    (home := tmp_path / "home").mkdir()
    home.chmod(0o777)
    options = [*HARDENED, f"--volume={model}:/mnt/models:ro,z", f"--volume={home}:/home:z", "--env=HOME=/home"]
    command = ["--entrypoint=/bin/bash", image("Containerfile.spyre"), "-c", "exec vllm serve /mnt/models"]
    with pods.pod([*options, *command], 8000, "/mnt/models") as pod:
        pods.check_decoder(pod, model)
    assert (home / ".senlib.json").read_text().strip() == SENLIB


def test_verify_runs_in_the_image(tmp_path):
    model = pods.tiny_granite(tmp_path / "model")
    options = ["--rm", "--network=none", *HARDENED, f"--volume={model}:/mnt/models:ro,z", "--entrypoint=bash"]
    command = f"vllm-spyre verify /mnt/models --json {' '.join(SMALL)}"
    report = json.loads(output("podman", "run", *options, image("Containerfile.spyre"), "-c", command))
    assert (report["verdict"], report["simulated"]) == ("passed", True)


def test_the_spyre_image_does_not_fall_back_to_the_cpu():
    script = "rm -r /usr/local/lib/python3*/dist-packages/torch_sendnn; timeout 300 /opt/vllm/share/spyre-entrypoint /m"
    options = ["--rm", "--network=none", "--user=0", "--entrypoint=sh"]
    done = run("podman", "run", *options, image("Containerfile.spyre"), "-c", script, check=False)
    assert done.returncode == 1 and "torch_sendnn is not installed" in done.stdout


def in_bash(script, tmp_path, processor="x86_64", env=(), files=()):
    """What a strict bash prints on a machine of that kind, with these files mounted."""
    options = [f"--env={variable}" for variable in env]
    for index, (path, text) in enumerate({"/usr/bin/uname": f"#!/bin/sh\necho {processor}", **dict(files)}.items()):
        (source := tmp_path / str(index)).write_text(text)
        source.chmod(0o777)
        options.append(f"--volume={source}:{path}:z")
    command = ["--entrypoint=bash", image("Containerfile.spyre"), "-euc", script]
    return run("podman", "run", "--rm", "--network=none", *HARDENED, *options, *command).stdout.strip()


@pytest.mark.parametrize(
    ("processor", "env", "files", "device", "senlib"),
    [
        ("x86_64", [], {}, "PF", SENLIB),
        ("x86_64", [], {"/etc/aiu/senlib_config.json": '{"GENERAL": {"sen_bus_id": []}}'}, "PF", SENLIB),
        ("x86_64", ["FLEX_DEVICE= vf\r"], {}, "VF", ""),
        ("s390x", [], {}, "VF", ""),
        ("s390x", ["FLEX_DEVICE=PF"], {}, "PF", ""),
        ("ppc64le", [], {}, "PF", ""),
        ("x86_64", [], {"/tmp/.senlib.json": '{"mine": 1}'}, "PF", '{"mine": 1}'),
        ("x86_64", [], {"/etc/aiu/senlib_config.json": '{"RISCV": {"DOOM": {"enable": true}}}'}, "PF", ""),
        ("x86_64", ["SENLIB_DEVEL_CONFIG_FILE=/mnt/own"], {"/mnt/own": '{"GENERAL": {"doom": true}}'}, "PF", ""),
    ],
    ids=["x86", "silent-platform", "x86-vf", "z", "z-pf", "power", "own-file", "platform", "named-file"],
)
def test_senlib_json_is_written_only_where_it_applies(processor, env, files, device, senlib, tmp_path):
    script = "echo $FLEX_DEVICE; [ ! -e ~/.senlib.json ] || cat ~/.senlib.json"
    assert in_bash(script, tmp_path, processor, env, files) == f"{device}\n{senlib}".strip()


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (["AIU_PCIE_IDS=0301:5a:00.0 0302:60:00.0"], "0301:5a:00.0,0302:60:00.0 0302:60:00.0"),
        (['AIU_PCIE_IDS="0301:5A:00.0, 0302:60:00.0"\r'], "0301:5a:00.0,0302:60:00.0 0302:60:00.0"),
        (["AIU_PCIE_IDS=0301:5a:00.0 0302:60:00.0", "PCIDEVICE_IBM_COM_AIU_PF=0000:aa:00.0"], "0000:aa:00.0"),
        ([], ""),
    ],
)
def test_podmans_list_of_cards_reaches_the_runtime(env, expected, tmp_path):
    assert in_bash("echo ${PCIDEVICE_IBM_COM_AIU_PF:-} ${AIU_WORLD_RANK_1:-}", tmp_path, env=env) == expected
