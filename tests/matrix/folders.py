"""A cell's checkpoint."""

import json

import torch
from safetensors.torch import load_file

from tests.matrix.cells import TO_INT8, UNQUANTIZED
from tests.support import checkpoints, fields

CONFIGS = {  # variant -> its config, given the family
    "every-field": fields.unusual_config,
    "default-rope": lambda _: checkpoints.CONFIGS["llama"](),
    "yarn": lambda _: checkpoints.CONFIGS["qwen3-yarn"](),
    "not-causal": lambda _: checkpoints.text("Qwen3", is_causal=False),
    # 196 / 88 * 88 is just under 196.
    "odd-width": lambda _: checkpoints.text("Llama", hidden_size=88, intermediate_size=196),
}
QUANTIZING = {  # variant -> the options of `quantize`
    "fp32-scales": {"scale_type": torch.float32},
    "ignored-layers": {"ignore": ("lm_head", "0.self_attn.k_proj", "0.mlp.gate_proj", "1.self_attn.o_proj")},
    "quantized-tower": {"ignore": ("lm_head",)},
    "uncompressed": {"ignore": ()},
}


def build(cell, parent):
    """Returns the folder to serve, and the one that transformers is to load."""
    config = CONFIGS[cell.variant](cell.family) if cell.variant in CONFIGS else None
    plain = checkpoints.build(cell.family, parent / "plain", small=True, config=config)
    if cell.format in (UNQUANTIZED, TO_INT8):
        return plain, plain
    options = {"scale_type": torch.bfloat16} | QUANTIZING.get(cell.variant, {})
    served = checkpoints.quantize(plain, parent / "quantized", scheme=cell.format, **options)
    if cell.variant in ("frozen", "uncompressed"):
        quantization = json.loads((served / "config.json").read_text())["quantization_config"]
        checkpoints.edit_config(served, quantization_config=quantization | {"quantization_status": "frozen"})
    if cell.variant == "uncompressed":
        checkpoints.edit_weights(served, lambda weights: _uncompress(weights, plain))
    return served, checkpoints.dequantize(served, parent / "dequantized")


def _uncompress(weights, plain):
    """As llm-compressor's `save_compressed=False` leaves them: unrounded, beside their scales and zero points."""
    weights.update(load_file(plain / "model.safetensors"))
    for name in [name for name in weights if name.endswith("_scale")]:
        weights[name.replace("_scale", "_zero_point")] = torch.zeros_like(weights[name], dtype=torch.float8_e4m3fn)
