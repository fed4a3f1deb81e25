import pytest

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import quantization

WEIGHTS = {"type": "float", "num_bits": 8, "symmetric": True, "dynamic": False, "strategy": "channel"}


def config(group=None, **changes):
    groups = {"any_name": {"weights": WEIGHTS} | (group or {})}
    stored = {"quant_method": "compressed-tensors", "quantization_status": "compressed", "config_groups": groups}
    return {"quantization_config": stored | changes}


def test_it_is_found_in_either_part_of_a_vision_models_config():
    weights_only = quantization.Scheme("FP8", per_tensor=False, activations=False, static=False)
    assert quantization.read(config()) == quantization.read({"text_config": config()}) == weights_only
    assert quantization.read({"text_config": {}}) is None


@pytest.mark.parametrize(
    ("given", "named"),
    [
        (config(quant_method="fp8"), "quant_method='fp8'"),
        (config(quantization_status="calibration"), "calibration"),
        (config(transform_config={"config_groups": {"u": {"type": "hadamard"}}}), "transform_config"),
        (config(config_groups={"a": {}, "b": {}}), "groups=2"),
        (config({"weights": WEIGHTS | {"strategy": "block"}}), "weights.strategy='block'"),
        (config({"weights": WEIGHTS | {"type": "int"}}), "input_activations.type=None"),
        (config({"weights": WEIGHTS | {"type": "int", "num_bits": 4}}), "weights.num_bits=4"),
        (config({"input_activations": WEIGHTS | {"type": "int"}}), "input_activations.type='int'"),
        (config({"weights": WEIGHTS | {"symmetric": False}}), "weights.symmetric=False"),
        (config({"input_activations": WEIGHTS | {"strategy": "group"}}), "input_activations.strategy='group'"),
        (config({"output_activations": WEIGHTS}), "output_activations"),
    ],
)
def test_any_other_quantization_is_named(given, named):
    with pytest.raises(Refusal, match=named):
        quantization.read(given)
