from dataclasses import replace
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from tools.upgrade import Stop, card_torch, pins, source

ROOT = Path(__file__).resolve().parents[2]
OLD = pins.Pins("1.1.0", "aa", "1.0.0", "2.13.0")


def test_the_checkout_agrees_with_pins_env():
    assert list(pins.edits(ROOT, pins.read(ROOT))) == []


def test_a_move_reaches_the_image_and_the_window():
    changed = pins.edits(ROOT, replace(pins.read(ROOT), version="9.0.0"))
    assert {"requirements/pins.env", "pyproject.toml", "Dockerfile.ubi"} <= set(changed)


def test_docs_change_only_where_they_name_the_pin():
    text = "vLLM 1.1.0. Also vLLM\n1.1.0, but not vLLM 1.1.0rc1, vLLM 1.1.0.1 or torch 1.1.0."
    moved = pins.moved("README.md", text, OLD, replace(OLD, version="1.2.0"))
    assert moved == "vLLM 1.2.0. Also vLLM\n1.2.0, but not vLLM 1.1.0rc1, vLLM 1.1.0.1 or torch 1.1.0."


@pytest.mark.parametrize(
    ("text", "version"),
    [(" v0.35.0\t", "0.35.0"), ("V0.35", "0.35.0"), ("0.37.0rc1", "0.37.0rc1"), ("main", None), ("1234567", None)],
)
def test_versions_as_people_type_them(text, version):
    assert source.release(text) == version


def test_the_lower_bound_stays_at_or_under_the_pin():
    assert pins.lower_bound(OLD, "1.10.0", None) == "1.0.0"
    assert pins.lower_bound(OLD, "0.9.0", None) == "0.9.0"
    with pytest.raises(Stop, match="above the pin"):
        pins.lower_bound(OLD, "1.2.0", "1.10.0")


def test_a_write_that_fails_halfway_is_undone(tmp_path, write):
    write(tmp_path, {"edited": "old", "deleted": "old"})
    with pytest.raises(FileNotFoundError):
        pins.write(tmp_path, {"edited": "new", "deleted": None, "missing": "new"})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"edited": "old", "deleted": "old"}


def test_the_torch_for_a_hermetic_build_is_the_pinned_one():
    assert f"torch=={pins.read(ROOT).torch}+cpu " in (ROOT / "requirements/torch.txt").read_text()


def test_the_cards_torch_range_is_what_every_package_allows():
    assert card_torch.minors([SpecifierSet(">=2.12"), SpecifierSet("<2.15")], "torch==2.16.0+cpu") == (12, 14)
    with pytest.raises(Stop, match="No torch"):
        card_torch.minors([SpecifierSet("<2.11")], "torch==2.16.0")
