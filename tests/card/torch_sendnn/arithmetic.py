"""How a graph's numbers are computed, where it runs on the CPU."""

import torch
from torch.nn import functional

ROUNDED = ("linear", "scaled_mm", "paged_attn_compute")
FEW_TOKENS = 4  # for which widening the weights costs more than it saves

_random = torch.Generator().manual_seed(0)


def prepare(module, noise):
    """`noise` is a relative error in each result of each matrix product and attention, which is new at each call."""
    for node in list(module.graph.nodes):
        if node.op != "call_function" or not any(name in str(node.target) for name in ROUNDED):
            continue
        if node.target is functional.linear:
            node.target = _linear
        if noise:
            with module.graph.inserting_after(node):
                noisy = module.graph.call_function(_noisy, (node, noise))
            node.replace_all_uses_with(noisy, delete_user_cb=lambda user, noisy=noisy: user is not noisy)
    module.recompile()


def _linear(inputs, weight, bias=None):
    """torch sums fp16 products in fp32 too, but several times more slowly on most processors."""
    if inputs.dtype != torch.float16 or inputs.shape[:-1].numel() <= FEW_TOKENS:
        return functional.linear(inputs, weight, bias)
    return functional.linear(inputs.float(), weight.float(), None if bias is None else bias.float()).half()


def _noisy(values, size):
    return (values * (1 + size * torch.randn(values.shape, generator=_random))).to(values.dtype)
