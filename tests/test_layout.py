"""Imports run one way: adapter to device to core."""

import ast
from pathlib import Path

import pytest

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
