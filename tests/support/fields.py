"""Each config field that transformers reads for a model that we generate with, and what we do about it."""

import copy

import transformers as hf

from tests.support import checkpoints

SIZES = {"hidden_size": 48, "num_hidden_layers": 3, "num_attention_heads": 6, "max_position_embeddings": 600}
DECODER = SIZES | {"intermediate_size": 100, "num_key_value_heads": 3, "hidden_act": "gelu", "rms_norm_eps": 0.01}
DECODER |= {"head_dim": 8, "tie_word_embeddings": True}
# Of its keys, Ministral 3 alone reads llama_4_scaling_beta.
YARN = checkpoints.rope(
    "yarn", 500.0, factor=4.0, original_max_position_embeddings=150, attention_factor=1.3, llama_4_scaling_beta=0.5
)
LINEAR = checkpoints.rope("linear", 500.0, factor=3.0)
GRANITE = DECODER | LINEAR | checkpoints.GRANITE | {"attention_bias": True}
VISION = {"projector_hidden_act": "relu", "vision_feature_layer": -2}

# Honoured: a value that is not the default, by family. Tests give a model all of them at once.
HONOURED = {
    "llama3": DECODER | YARN | {"attention_bias": True, "mlp_bias": True},
    "granite": GRANITE | {"mlp_bias": True},
    "granite4": GRANITE | {"shared_intermediate_size": 72, "mamba_d_head": "auto", "layer_types": ["attention"] * 3},
    "granite-swa": GRANITE
    | {
        "mlp_bias": True,
        "sliding_window": 20,
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
        "layer_rope_theta": [500.0] * 3,
    },
    "mistral": DECODER | YARN | {"head_dim": 16, "sliding_window": 512},
    "ministral3": DECODER | YARN | {"head_dim": 16, "sliding_window": 512},
    "qwen2": DECODER | YARN | {"layer_types": ["full_attention"] * 3},
    "qwen3": DECODER | LINEAR | {"head_dim": 16, "attention_bias": True, "layer_types": ["full_attention"] * 3},
    "gpt-bigcode": {
        "n_embd": 48,
        "n_layer": 3,
        "n_head": 6,
        "n_positions": 600,
        "n_inner": 100,
        "activation_function": "gelu_new",
        "layer_norm_epsilon": 0.01,
        "tie_word_embeddings": False,
    },
    "llava-next": VISION
    | {
        "multimodal_projector_bias": False,
        "vision_feature_select_strategy": "default",
        "vision_config": hf.CLIPVisionConfig(**checkpoints.TOWER, image_size=32).to_dict(),
        "text_config": checkpoints.text("Llama", **LINEAR).to_dict(),
    },
    "mistral3": VISION | {"multimodal_projector_bias": True, "spatial_merge_size": 1},
}
# Honoured too, and not at their defaults in any tiny checkpoint.
ALWAYS_SET = {"vocab_size", "text_config", "vision_config", "image_token_id", "image_grid_pinpoints", "image_size"}
ALWAYS_SET |= {"patch_size"}
# Refused: (a family, a value that we cannot compute, what the refusal says).
REFUSED = {
    "is_causal": ("qwen3", False, "is_causal=False"),
    "attention_chunk_size": ("llama3", 128, "attention_chunk_size"),
    "per_layer_config": ("llama3", {"1": {"rms_norm_eps": 0.1}}, "per_layer_config"),
    "num_local_experts": ("granite4", 8, "experts"),
    "position_embedding_type": ("granite4", "nope", "nope"),
    "layer_rope_theta": ("granite-swa", [10000.0, 0], "RoPE base for each layer"),
    "layer_types": ("granite4", ["mamba", "attention"], "Mamba"),
    "sliding_window": ("granite-swa", None, "no sliding_window"),
    "hidden_act": ("llama3", "relu2", "relu2"),
    "head_dim": ("granite", 32, "head_dim=32"),
    "multi_query": ("gpt-bigcode", False, "multi_query"),
    "scale_attn_weights": ("gpt-bigcode", False, "scale_attn_weights"),
    "add_cross_attention": ("gpt-bigcode", True, "add_cross_attention"),
    "vision_feature_layer": ("mistral3", [-2, -1], "vision_feature_layer"),
    "text_config": ("llava-next", {"model_type": "gpt_bigcode"}, "GPT-BigCode decoder"),
    "vision_config": ("llava-next", {"model_type": "dinov2"}, "vision tower dinov2"),
}
# Patterns of fields that change no answer.
HARMLESS = (
    r".*(dropout|pdrop)|initializer_range|pad_token_id|router_aux_loss_coef",  # training
    r"num_labels|problem_type",  # other heads
    r"_attn_implementation|(scale_)?attention_softmax_in_fp32",  # the same formula
    r"mamba_.*|time_step_limit|layers_block_type|num_experts_per_tok",  # of layers that are refused
)


def unusual_config(family):
    usual = checkpoints.CONFIGS[family]()
    return type(usual).from_dict(usual.to_dict() | copy.deepcopy(HONOURED[family]))
