import pytest

from vllm_spyre.adapter.logs import MISLEADING
from vllm_spyre.adapter.shims import vllm_source


@pytest.mark.parametrize("module", MISLEADING)
def test_each_dropped_line_is_one_that_vllm_has(module):
    source = vllm_source(module.replace(".", "/") + ".py")
    assert [start for start in MISLEADING[module] if f'"{start}' not in source] == []
