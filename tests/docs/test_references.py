"""Each link, anchor, path and make target that a page names exists."""

import re

import pytest

from tests.support.servers import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("patches/*.md"), *ROOT.glob("tests/*/*.md")])
BASES = (ROOT, ROOT / "vllm_spyre")  # a path in the package may leave out the package's name
FOLDERS = "vllm_spyre|core|device|adapter|tests|tools|docs|container|manifests|prow|requirements|benchmarks|patches"
PATH = re.compile(rf"(?<![\w/.-])(?:{FOLDERS})/[\w./*-]*")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def code(page):
    """Fenced blocks, and what stands between backquotes."""
    return "\n".join(re.findall(r"^```.*?^```|`[^`]+`", page.read_text(), re.MULTILINE | re.DOTALL))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_paths_exist(page):
    paths = {path.rstrip("./") for path in PATH.findall(code(page))}
    assert not {path for path in paths if not any(any(base.glob(path)) for base in BASES)}


@each_page
def test_make_targets_exist(page):
    makefiles = "\n".join(path.read_text() for path in [ROOT / "Makefile", *ROOT.glob("tools/*.mk")])
    targets = {*re.findall(r"^([a-z-]+):", makefiles, re.MULTILINE), "update"}  # the last is openshift/release's
    assert set(re.findall(r"\bmake ([a-z-]+)", code(page))) <= targets


def test_the_map_has_each_folder_of_the_package():
    folders = {f"{path.parent.relative_to(BASES[1])}/" for path in BASES[1].glob("*/*/__init__.py")}
    assert folders and folders <= set(PATH.findall(code(ROOT / "docs/architecture.md")))
