"""The quantized checkpoints that we serve: FP8 and int8, as compressed-tensors stores them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from vllm_spyre.core.errors import Refusal

EIGHT_BITS = {"type": ("float", "int"), "num_bits": (8,)}
WEIGHTS = EIGHT_BITS | {"symmetric": (True,), "dynamic": (False,), "strategy": ("channel", "tensor")}
ACTIVATIONS = EIGHT_BITS | {"strategy": ("token", "tensor")}


@dataclass(frozen=True)
class Scheme:
    """Which layers are quantized is not here. The weights say that: such a layer has a `weight_scale`."""

    kind: Literal["FP8", "int8"]
    per_tensor: bool  # a weight has one scale, not one for each output channel
    activations: bool  # they are quantized too
    static: bool  # by one stored scale for each layer, as the weights are


def read(config: Mapping[str, Any]) -> Scheme | None:
    """None for an unquantized checkpoint. Any other quantization is refused."""
    text = config.get("text_config") or {}
    quantization = config.get("quantization_config") or text.get("quantization_config")
    if not quantization:
        return None
    _require(quantization, {"quant_method": ("compressed-tensors",), "quantization_status": ("compressed", "frozen")})
    _require(quantization, {"transform_config": (None, {})})  # rotations of the activations
    groups = list((quantization.get("config_groups") or {}).values())
    _require({"groups": len(groups)}, {"groups": (1,)})
    _require(groups[0], {"output_activations": (None,)})
    weights, activations = groups[0].get("weights") or {}, groups[0].get("input_activations")
    _require(weights, WEIGHTS, "weights.")
    is_int8 = weights["type"] == "int"
    if is_int8:  # with weights alone in int8, the file packs them. The CPU scales activations in its own way
        _require(activations or {}, ACTIVATIONS | {"type": ("int",)}, "input_activations.")
    elif activations:
        _require(activations, ACTIVATIONS | {"type": ("float",), "symmetric": (True,)}, "input_activations.")
    per_tensor = weights["strategy"] == "tensor"
    stored_input_scale = bool(activations and activations["strategy"] == "tensor" and not activations.get("dynamic"))
    return Scheme(
        "int8" if is_int8 else "FP8",
        per_tensor,
        activations=bool(activations),
        static=per_tensor and stored_input_scale,
    )


def _require(found: Mapping[str, Any], wanted: Mapping[str, tuple[Any, ...]], prefix: str = "") -> None:
    for name, values in wanted.items():
        if found.get(name) not in values:
            raise Refusal(
                f"The checkpoint's quantization has {prefix}{name}={found.get(name)!r:.40}. Use an unquantized "
                "checkpoint, or compressed-tensors FP8 or int8 (W8A8) with static weights scaled per channel or tensor."
            )
