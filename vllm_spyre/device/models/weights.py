"""A checkpoint's tensors, a layer at a time, with each way of storing 8-bit weights brought to one form."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import torch
from safetensors import safe_open

from vllm_spyre.core import phases
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models.checkpoint import Headers, Weight
from vllm_spyre.core.models.quantization import Scheme

FP8 = torch.float8_e4m3fn
QUANTIZED = {"FP8": FP8, "int8": torch.int8}
DTYPES = {"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
DTYPES |= {"F8_E4M3": FP8, "I8": torch.int8}
SCALES = ("weight_scale", "input_scale")
VISION = re.compile(r"^(model\.)?(vision_tower|multi_modal_projector|image_newline)")
NOT_WEIGHTS = re.compile(
    r"rotary_emb\.|\.(inv_freq|position_ids|attn\.(masked_)?bias)$|^transformer\.bias$"  # buffers, made from the config
    r"|\.[kv]_scale$"  # of an FP8 cache: the card's are all 1, and the CPU's cache is not FP8
    r"|_zero_point$"  # a weight's are all 0, and an input's belong to stored scales, which int8 does not use
)

Layer = dict[str, torch.Tensor]  # by the last part of each name: weight, bias, weight_scale and so on


def layers(
    folder: str, headers: Headers, scheme: Scheme | None, vision: bool, headers_only: bool
) -> Iterator[tuple[str, Layer]]:
    """Those of the vision half, or of the language model. Scales come as a column, with a row for each output."""
    grouped: dict[str, list[str]] = defaultdict(list)
    for name in headers:
        if bool(VISION.match(name)) == vision and not NOT_WEIGHTS.search(name):
            grouped[name.rpartition(".")[0]].append(name)
    for path, names in phases.bar(grouped.items(), "layer", shown=not headers_only):
        layer = {name.rpartition(".")[2]: _read(name, headers[name], headers_only) for name in names}
        if scheme and {"weight", "weight_scale"} <= layer.keys():
            layer = _quantized(folder, path, layer, scheme)
        elif kinds := [kind for kind, dtype in QUANTIZED.items() if any(t.dtype == dtype for t in layer.values())]:
            raise Refusal(f"{path} in {folder} is {kinds[0]}, and lacks a weight_scale or a quantization_config.")
        yield path, layer


def dequantized(layer: Layer) -> Layer:
    if "weight" not in layer or layer["weight"].dtype not in QUANTIZED.values():
        return layer
    plain = {kind: tensor for kind, tensor in layer.items() if kind not in SCALES}
    return plain | {"weight": layer["weight"].float() * layer["weight_scale"].float()}


def refuse_mismatch(folder: str, **faults: Collection[str]) -> None:
    if found := [f"{len(names)} {kind}, such as {min(names)}" for kind, names in faults.items() if names]:
        raise Refusal(
            f"The weights in {folder} do not fit its config.json: {'; '.join(found)}. Download the model again."
        )


@contextmanager
def reshaping(folder: str, path: str) -> Iterator[None]:
    """Around code that takes a layer's shapes on trust."""
    try:
        yield
    except (RuntimeError, ValueError, IndexError):
        refuse_mismatch(folder, resized=[path])


def _read(name: str, header: Weight, header_only: bool) -> torch.Tensor:
    if header.dtype not in DTYPES:
        raise Refusal(f"{name} in {header.file} is of type {header.dtype}, which is not supported.")
    if header_only:
        return torch.empty(header.shape, dtype=DTYPES[header.dtype], device="meta")
    with safe_open(header.file, framework="pt") as tensors:  # left open, the file's pages would stay resident
        return tensors.get_tensor(name)


def _quantized(folder: str, path: str, layer: Layer, scheme: Scheme) -> Layer:
    weight = layer["weight"]
    scales = {}
    with reshaping(folder, path):
        for kind in layer.keys() & SCALES:
            count = len(weight) if kind == "weight_scale" and not scheme.per_tensor else 1
            scales[kind] = layer[kind].reshape(count, 1).expand(len(weight), 1).contiguous()
        if weight.dtype not in QUANTIZED.values():  # saved uncompressed, with the scales that are to round it
            weight = _rounded(weight / scales["weight_scale"], QUANTIZED[scheme.kind])
    return layer | scales | {"weight": weight}


def _rounded(weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if dtype == torch.int8:
        return weight.round().clamp(-128, 127).to(dtype)
    return weight.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max).to(dtype)
