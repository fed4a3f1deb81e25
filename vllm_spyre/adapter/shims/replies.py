"""Patches to what a reply holds."""

import sys
from collections.abc import Callable
from typing import Any

from vllm_spyre.adapter.shims import around, shim, vllm_source


@shim(condition=lambda: 'default="native"' in vllm_source("entrypoints/pooling/base/protocol.py"))
def send_little_endian_vectors() -> None:
    """vLLM encodes base64 in the server's byte order and a client decodes in its own, so IBM Z would give garbage."""
    if sys.byteorder == "little":
        return
    from vllm.entrypoints.pooling import utils

    @around(utils, "tensor2binary")
    def encode(upstream: Callable, tensor: Any, dtype: str, endianness: str) -> bytes:
        return upstream(tensor, dtype, "little" if endianness == "native" else endianness)
