"""Imports run one way, from adapter to device to core. Folders stay small, and back ends stay behind their seam."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from vllm_spyre.device import backend

PACKAGE = Path(__file__).parents[1] / "vllm_spyre"
FORBIDDEN = {
    "core/**/*.py": ("vllm", "torch", "numpy", "fms", "transformers", "vllm_spyre.device", "vllm_spyre.adapter"),
    "device/**/*.py": ("vllm", "vllm_spyre.adapter"),
    "adapter/**/*.py": ("fms", "fms_mo", "torch_sendnn"),
    "*.py": ("vllm", "torch"),
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", FORBIDDEN)
def test_a_layer_imports_nothing_above_it(layer):
    found = [(path.name, name) for path in PACKAGE.glob(layer) for name in imports(path)]
    assert found
    assert not [entry for entry in found if f"{entry[1]}.".startswith(tuple(f"{n}." for n in FORBIDDEN[layer]))]


def test_no_folder_has_more_than_ten_modules():
    counts = Counter(path.parent for path in PACKAGE.rglob("*.py") if path.name != "__init__.py")
    assert max(counts.values()) <= 10, counts.most_common(1)


@pytest.mark.parametrize("package", backend.PACKAGES)
def test_no_other_code_imports_a_back_end(package):
    own = PACKAGE.parent / package.replace(".", "/")
    others = (path for path in PACKAGE.rglob("*.py") if own not in path.parents)
    found = {name for path in others for name in imports(path) if name.startswith(f"{package}.")}
    assert found <= {"vllm_spyre.device.sendnn.compile_cache"}  # `precompile` is that back end's own command


def test_no_modules_import_each_other():
    """Imports inside functions count too."""
    modules = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
    graph = {}
    for module, path in modules.items():
        named = {part for name in imports(path) for part in (name, name.rpartition(".")[0])}
        graph[module] = named & modules.keys()
    assert len(list(TopologicalSorter(graph).static_order())) == len(modules)
