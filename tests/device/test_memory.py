import psutil
import torch

from vllm_spyre.device import memory


def test_placeholders_read_as_zeros_and_take_no_resident_memory():
    before = psutil.Process().memory_info().rss
    placeholder = memory.zeros((8192, 64, 2, 128), torch.float16)  # 268 MB: one of Granite 8B's 80, on four cards
    assert not placeholder.view(torch.int64).max()
    assert psutil.Process().memory_info().rss - before < 30 << 20
    assert placeholder._base is None and placeholder.is_contiguous()
