"""The model families that we serve, and what each must not ask for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import encoders

Config = Mapping[str, Any]  # a checkpoint's config.json, as transformers reads it

ROPE_TYPES = ("default", "linear", "llama3", "yarn")  # those that are one fixed table
ACTIVATIONS = ("silu", "swish", "gelu", "gelu_pytorch_tanh", "relu")
SAME_ACTIVATIONS = {"gelu_new": "gelu_pytorch_tanh", "gelu_fast": "gelu_pytorch_tanh"}  # one formula, spelled out
OTHER_NAMES = {  # model type -> {the usual name of a field: that family's}
    "gpt_bigcode": {
        "hidden_size": "n_embd",
        "num_hidden_layers": "n_layer",
        "num_attention_heads": "n_head",
        "max_position_embeddings": "n_positions",
        "intermediate_size": "n_inner",
        "hidden_act": "activation_function",
    },
    "granitemoehybrid": {"intermediate_size": "shared_intermediate_size"},
}
GRANITE_SCALES = {
    name: name for name in ("embedding_multiplier", "residual_multiplier", "attention_multiplier", "logits_scaling")
}
BIASES = {"attn_bias": "attention_bias", "mlp_bias": "mlp_bias"}
GRANITE = GRANITE_SCALES | BIASES | {"head_dim": "head_dim"}


@dataclass(frozen=True)
class Family:
    """A decoder of ibm-fms."""

    module: str  # under fms.models
    model: str
    config: str
    fields: Mapping[str, str]  # ibm-fms's field -> transformers', beyond those that all families share
    adapter: str = ""  # the weight adapter, where it is not the module's own
    body: str = "model"  # what transformers calls the model without its head
    # For what `fields` leaves open. A pad id shows in the graph, so it is the one that ibm-fms's own loader sets.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    requires: Config = field(default_factory=dict)  # values that ibm-fms assumes
    free_head_size: bool = False  # heads need not divide the hidden size
    windowed: bool = False  # it computes sliding windows; others serve contexts up to the window
    lacks_output_bias: bool = False  # ibm-fms has a bias on all four projections of attention, or on none


DECODERS = {
    "llama": Family("llama", "LLaMA", "LLaMAConfig", BIASES),
    "granite": Family("granite", "Granite", "GraniteConfig", GRANITE, defaults={"pad_id": 0}),
    "granitemoehybrid": Family(
        "granite_moe_hybrid",
        "GraniteMoeHybrid",
        "GraniteConfig",
        GRANITE_SCALES | {"attn_bias": "attention_bias", "head_dim": "head_dim"},
        defaults={"pad_id": 100256},
        requires={"position_embedding_type": "rope"},
    ),
    "granite_swa": Family(
        "granite_swa",
        "GraniteSWA",
        "GraniteSWAConfig",
        GRANITE | {"pad_id": "pad_token_id", "window_length": "sliding_window", "is_swa_layer": "sliding_layers"},
        defaults={"pad_id": None},
        windowed=True,
    ),
    "mistral": Family("mistral", "Mistral", "MistralConfig", {"head_dim": "head_dim"}, free_head_size=True),
    "ministral3": Family(
        "ministral3",
        "Ministral3Text",
        "Ministral3TextConfig",
        {"head_dim": "head_dim", "rope_parameters": "rope_parameters"},
        adapter="mistral",
        requires={"rope_type": "yarn"},
        free_head_size=True,
    ),
    "qwen2": Family("llama", "LLaMA", "LLaMAConfig", {}, defaults={"attn_bias": True}, lacks_output_bias=True),
    "qwen3": Family(
        "qwen3", "Qwen3", "Qwen3Config", {"head_dim": "head_dim", "attn_bias": "attention_bias"}, free_head_size=True
    ),
    "gpt_bigcode": Family(
        "gpt_bigcode",
        "GPTBigCode",
        "GPTBigCodeConfig",
        {"ln_eps": "layer_norm_epsilon"},
        body="transformer",
        # ibm-fms drops the position of any token with its pad id, and the default, 0, is a real token.
        defaults={"pad_id": -1},
        requires={"multi_query": True, "scale_attn_weights": True, "add_cross_attention": False},
    ),
}

GENERATORS = (
    "LlamaForCausalLM",
    "GraniteForCausalLM",
    "GraniteMoeHybridForCausalLM",
    "GraniteSWAForCausalLM",
    "MistralForCausalLM",
    "Ministral3ForCausalLM",
    "Qwen2ForCausalLM",
    "Qwen3ForCausalLM",
    "GPTBigCodeForCausalLM",
)
VISION = ("LlavaNextForConditionalGeneration", "Mistral3ForConditionalGeneration")
TOWERS = {"llava_next": ("siglip_vision_model", "clip_vision_model"), "mistral3": ("pixtral",)}
DECODER_EMBEDDER = "Qwen3Model"
SUPPORTED = (
    "Supported: Llama, Granite 3, 4 (dense) and SWA, Mistral, Qwen2, Qwen3 and GPT-BigCode for text; Granite Vision "
    "and Mistral 3 for images; text encoders with no decoder, and Qwen3, for pooling. "
    "Serve others with vLLM's own CPU or GPU build, or with transformers."
)


def architecture(config: Config) -> str:
    names = config.get("architectures")
    name = names[0] if isinstance(names, list) and names else None
    if name not in (*GENERATORS, *VISION, DECODER_EMBEDDER, *encoders.ARCHITECTURES):
        raise Refusal(f"The architecture {name or 'that config.json leaves out'} is not supported. {SUPPORTED}")
    return str(name)


def text_config(config: Config) -> dict[str, Any]:
    """The language model's part of a config, with one name for each size in every family."""
    text = {name: value for name, value in (config.get("text_config") or config).items() if value is not None}
    for name, other in OTHER_NAMES.get(text.get("model_type", ""), {}).items():
        if other in text:
            text[name] = text[other]
    if text.get("hidden_act") in SAME_ACTIVATIONS:
        text["hidden_act"] = SAME_ACTIVATIONS[text["hidden_act"]]
    text.setdefault("intermediate_size", 4 * text["hidden_size"])
    text.setdefault("head_dim", text["hidden_size"] // text["num_attention_heads"])
    text.setdefault("num_key_value_heads", 1 if text.get("multi_query") else text["num_attention_heads"])
    text["rope_type"] = text.get("rope_parameters", {}).get("rope_type", "default")
    text["sliding_layers"] = [kind == "sliding_attention" for kind in text.get("layer_types", ())]
    return text


def generator(config: Config) -> Family:
    """The family of a text or vision model that is to generate."""
    text = text_config(config)
    if not (config.get("is_causal", True) and text.get("is_causal", True)):
        raise Refusal("This model has is_causal=False, so it cannot generate. Use --runner pooling for embeddings.")
    if config["model_type"] in TOWERS:
        _check_vision(config, text)
    return decoder(text)


def _check_vision(config: Config, text: Config) -> None:
    kind, tower = config["model_type"], config["vision_config"]["model_type"]
    feature_layers = config["vision_feature_layer"]
    several_layers = isinstance(feature_layers, list) and len(feature_layers) > 1
    faults = {
        f"the vision tower {tower}": tower not in TOWERS[kind],
        "a GPT-BigCode decoder": text["model_type"] == "gpt_bigcode",  # it takes token ids alone
        f"vision_feature_layer={feature_layers}": several_layers and kind == "mistral3",  # transformers cannot either
    }
    _refuse_faults(kind, faults)


def _refuse_faults(kind: str, faults: Mapping[str, Any]) -> None:
    if found := [name for name, present in faults.items() if present]:
        raise Refusal(f"This {kind} model has {' and '.join(found)}, which we cannot compute. {SUPPORTED}")


def decoder(text: Config) -> Family:
    """The decoder's family. ibm-fms ignores what it does not know, so all such values are refused here."""
    if (family := DECODERS.get(text["model_type"])) is None:
        raise Refusal(f"The language model {text['model_type']} is not supported. {SUPPORTED}")
    rope = text.get("rope_parameters", {})
    layers = set(text.get("layer_types", ())) - {"attention", "full_attention", "sliding_attention"}
    even = text["head_dim"] * text["num_attention_heads"] == text["hidden_size"]
    faults = {
        f"RoPE type {text['rope_type']!r}": text["rope_type"] not in ROPE_TYPES,
        f"activation {text['hidden_act']!r}": text["hidden_act"] not in ACTIVATIONS,
        "partial RoPE": rope.get("partial_rotary_factor", 1) != 1,
        "a RoPE base for each layer": set(text.get("layer_rope_theta", ())) - {rope.get("rope_theta")},
        "a config for each layer (per_layer_config)": text.get("per_layer_config"),
        "attention in chunks (attention_chunk_size)": text.get("attention_chunk_size"),
        "sliding layers with no sliding_window": any(text["sliding_layers"]) and not text.get("sliding_window"),
        "experts": text.get("num_local_experts") or text.get("num_experts"),
        f"{', '.join(sorted(layers))} layers (Mamba or the like)": layers,
        f"head_dim={text['head_dim']}": not even and not family.free_head_size,
    }
    faults |= {f"{name}={text.get(name)!r}": text.get(name) != value for name, value in family.requires.items()}
    _refuse_faults(text["model_type"], faults)
    return family


def check_ranks(text: Config, ranks: int) -> None:
    heads, kv_heads = text["num_attention_heads"], text["num_key_value_heads"]

    def divides(n: int) -> bool:
        return not (heads % n or text["intermediate_size"] % n or (kv_heads % n and n % kv_heads))

    if not divides(ranks):
        sizes = ", ".join(str(n) for n in range(1, 17) if divides(n))
        raise Refusal(f"--tensor-parallel-size {ranks} does not divide this model's {heads} heads: use one of {sizes}.")


def max_model_len_of(text: Config) -> int:
    """The most tokens for which we compute what the model defines."""
    positions = text["max_position_embeddings"]
    if encoders.is_encoder(text):
        return positions - encoders.first_position(text)
    # Only Qwen reads layer_types. In the others, a window applies to each layer.
    slides = any(text["sliding_layers"]) or text["model_type"] not in ("qwen2", "qwen3")
    if slides and not DECODERS[text["model_type"]].windowed:
        return min(positions, text.get("sliding_window") or positions)
    return positions
