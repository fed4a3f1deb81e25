"""The release's version and settings. `make test-release` runs the rest."""

import shutil
from pathlib import Path

import pytest

from tools.release import ROOT, Stop, settings, version


@pytest.fixture
def project(tmp_path):
    for name in ("pyproject.toml", "README.md", *version.CONTAINER_FILES):
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    (tmp_path / "CHANGELOG.md").write_text("# Changelog\n\n## Unreleased\n\n## 0.0.1\n")
    return tmp_path


def test_one_number_moves_everything(project):
    old = version.read(project)
    with pytest.raises(Stop, match="newest entry is Unreleased"):
        version.require_agreement(project)
    version.move(project, " V90.1.0\r")
    version.require_agreement(project)
    assert version.read(project) == "90.1.0"
    manual = "".join(page.read_text() for page in project.rglob("*.md"))
    assert "vllm-spyre:90.1.0" in manual and f"vllm-spyre:{old}" not in manual
    with pytest.raises(Stop, match="no entry"):
        version.move(project, "90.2.0")


@pytest.mark.parametrize("typed", ["", "1.2", "1.02.0", "0.0.9", "1.2.3; ls"])
def test_a_bad_version_changes_nothing(project, typed):
    with pytest.raises(Stop, match="VERSION="):
        version.move(project, typed)
    assert (project / "pyproject.toml").read_text() == (ROOT / "pyproject.toml").read_text()


GOOD = {"REGISTRY": " https://Quay.io/you/\r", "COSIGN_KEY": __file__, "ARCHES": "X86_64, amd64 s390x"}


def test_settings_as_people_type_them():
    found = settings.read(GOOD)
    assert (found.registry, found.arches, Path(found.key)) == ("quay.io/you", ["amd64", "s390x"], Path(__file__))
    assert [image.name for image in found.images] == ["vllm-spyre-cpu", "vllm-spyre"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("REGISTRY", "you"),
        ("REGISTRY", "quay.io/you/vllm-spyre:1.0"),
        ("COSIGN_KEY", ""),
        ("COSIGN_KEY", "-----BEGIN\nhunter2"),
        ("IMAGES", "gpu"),
        ("ARCHES", "arm64"),
        ("BASE_IMAGE", "quay.io/you/base"),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(Stop, match=name) as caught:
        settings.read(GOOD | {name: value})
    assert "hunter2" not in str(caught.value)
