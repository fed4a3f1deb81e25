"""The ci-operator configuration refers only to what exists, and keeps to the rules of ci-operator's validation."""

import os
import re
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]
CONFIG = yaml.safe_load((ROOT / "prow/ci-operator.yaml").read_text())
IMAGES = {image["to"]: image["dockerfile_path"] for image in CONFIG["images"]["items"]}
JOBS = {job["as"]: job for job in CONFIG["tests"]}


def test_images_and_resources():
    assert all((ROOT / file).is_file() for file in IMAGES.values())
    assert not IMAGES.keys() & JOBS.keys()
    assert "*" in CONFIG["resources"] and CONFIG["resources"].keys() <= {"*", *IMAGES, *JOBS}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_a_job_runs_something_that_exists(job):
    [step] = job["steps"]["test"] if "steps" in job else [job | job["container"]]
    assert step["from"] in IMAGES
    if target := re.match(r"make (\S+)", step["commands"]):
        makefiles = "".join(file.read_text() for file in [ROOT / "Makefile", *ROOT.glob("tools/*.mk")])
        assert f"\n{target[1]}:" in makefiles
    else:
        assert os.access(ROOT / step["commands"].split()[-1], os.X_OK)


def test_the_smoke_test_deploys_the_image_for_cards():
    [step] = JOBS["smoke-test"]["steps"]["test"]
    assert [(item["env"], IMAGES[item["name"]]) for item in step["dependencies"]] == [("IMAGE", "Containerfile.spyre")]
    assert f"KUBECONFIG={step['credentials'][0]['mount_path']}/" in step["commands"]


@pytest.mark.parametrize("name", ["matrix", "compat"])
def test_the_slow_checks_run_periodically(name):
    assert [step["commands"] for step in JOBS[name]["steps"]["test"]] == [f"make test-{name}"]
    assert len(JOBS[name]["cron"].split()) == 5


@pytest.mark.parametrize("name", ["unit", "matrix", "compat"])
def test_a_job_with_two_ranks_has_shared_memory_for_two_engines(name):
    [step] = JOBS[name]["steps"]["test"]
    assert [step["resources"][kind]["ci-operator.openshift.io/shm"] for kind in ("requests", "limits")] == ["2G"] * 2


def test_owners_are_aliases():
    owners, aliases = (yaml.safe_load((ROOT / name).read_text()) for name in ("OWNERS", "OWNERS_ALIASES"))
    assert {*owners["approvers"], *owners["reviewers"]} <= aliases["aliases"].keys()


def test_only_the_servers_are_promoted():
    [target] = CONFIG["promotion"]["to"]
    promoted = {file for name, file in IMAGES.items() if name not in target["excluded_images"]}
    assert promoted == {"Dockerfile.ubi", "Containerfile.spyre"}


def test_each_label_that_decides_a_merge_has_its_plugin():
    setters = {
        "approved": "approve",
        "lgtm": "lgtm",
        "do-not-merge/hold": "hold",
        "do-not-merge/invalid-owners-file": "verify-owners",
        "do-not-merge/work-in-progress": "wip",
    }
    plugins, prow = (yaml.safe_load((ROOT / f"prow/_{name}config.yaml").read_text()) for name in ("plugin", "prow"))
    [query] = prow["tide"]["queries"]
    [repository] = query["repos"]
    needed = {"trigger", *(setters[label] for label in query["labels"] + query["missingLabels"])}
    assert needed <= set(plugins["plugins"][repository]["plugins"])
