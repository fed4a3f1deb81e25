"""Tiny checkpoints with random weights, large enough that a wrong position or scale changes the logits."""

import json
import re
import shutil
from functools import partial

import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STORY = (
    "The lighthouse keeper woke before dawn and climbed the stairs to check the lamp. A storm had passed in the night, "
    "and the beach was covered with seaweed and broken planks. He wrote the weather in his log, made a pot of tea, and "
    "watched a small fishing boat come round the point. Its sail was torn, so he put on his coat and went down to the "
    "harbour to help. The fisherman told him that the wind had turned at midnight, and that he steered by the light. "
)
SIZES = {
    "vocab_size": 49152,
    "hidden_size": 64,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 8192,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 2,
}
GRANITE = {"embedding_multiplier": 3.0, "residual_multiplier": 0.5, "attention_multiplier": 0.2, "logits_scaling": 2.0}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 128}
YARN = {"factor": 64.0, "original_max_position_embeddings": 128, "beta_fast": 32.0, "beta_slow": 1.0}
ENCODER = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
ROBERTA = ENCODER | {"vocab_size": 50265, "max_position_embeddings": 514, "type_vocab_size": 1}
MODERN_IDS = {"pad_token_id": 2, "bos_token_id": 1, "eos_token_id": 2, "cls_token_id": 1, "sep_token_id": 2}
TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
GRID = [[32, 32], [32, 64], [64, 32], [96, 96]]
WORDS = 500  # of the small tokenizer. Image tokens follow them.
LINEAR = re.compile(r"(proj|linear(_\d)?|c_attn|fc\d?|merging_layer|lm_head|query|key|value|dense|_lin|Wqkv)\.weight$")
PER_TOKEN = {"strategy": "token", "dynamic": True, "observer": None}
STATIC = {"strategy": "tensor", "dynamic": False, "observer": "static_minmax"}
SCHEMES = {  # how the weights are scaled, and the activations
    "channel": ("channel", PER_TOKEN),  # llm-compressor's FP8_DYNAMIC, the default
    "tensor": ("tensor", STATIC),  # its FP8
    "weights": ("channel", None),
    "tensor-token": ("tensor", PER_TOKEN),
    "channel-static": ("channel", STATIC),
    "tensor-weights": ("tensor", None),
    "int8": ("channel", PER_TOKEN),  # its W8A8. The others are FP8
}


def rope(kind, theta=10000.0, **more):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": theta, **more}}


def text(family, **changes):
    return getattr(hf, f"{family}Config")(**SIZES | changes)


def ministral(**changes):
    scaling = rope("yarn", llama_4_scaling_beta=0.1, mscale=1.0, mscale_all_dim=1.0, **YARN)
    return text("Ministral3", head_dim=32, **scaling, **changes)


def mistral3(language):
    tower = hf.PixtralVisionConfig(**TOWER, head_dim=16, image_size=192)
    return hf.Mistral3Config(
        text_config=language, vision_config=tower, image_token_index=49152, tie_word_embeddings=False
    )


CONFIGS = {
    "llama": lambda: text("Llama", intermediate_size=200, **rope("default", 100000.0)),
    "llama3": lambda: text("Llama", attention_bias=True, mlp_bias=True, **rope("llama3", **LLAMA3)),
    "granite": lambda: text("Granite", tie_word_embeddings=True, **GRANITE),
    "granite4": lambda: text(
        "GraniteMoeHybrid",
        vocab_size=100352,
        num_local_experts=0,
        num_experts_per_tok=0,
        shared_intermediate_size=96,
        layer_types=["attention"] * 2,
        position_embedding_type="rope",
        mamba_n_heads=8,
        **GRANITE,
    ),
    "granite-swa": lambda: text("GraniteSWA", sliding_window=48, tie_word_embeddings=True, **GRANITE),
    "mistral": lambda: text("Mistral", head_dim=128, sliding_window=None),
    "ministral3": ministral,
    "qwen2": lambda: text("Qwen2"),
    "qwen3": lambda: text("Qwen3", head_dim=128, tie_word_embeddings=True),
    "qwen3-yarn": lambda: text("Qwen3", head_dim=32, **rope("yarn", **YARN)),
    "gpt-bigcode": lambda: hf.GPTBigCodeConfig(
        vocab_size=49152, n_embd=64, n_layer=2, n_head=4, n_positions=2048, bos_token_id=1, eos_token_id=2
    ),
    # The two below have ibm-fms's defaults, as had the models from which IBM's fingerprints were taken.
    "plain-granite": lambda: text(
        "Granite", vocab_size=100352, intermediate_size=128, max_position_embeddings=131072, tie_word_embeddings=True
    ),
    "plain-swa": lambda: text("GraniteSWA", intermediate_size=128, sliding_window=128, tie_word_embeddings=True),
    "llava-next": lambda: hf.LlavaNextConfig(
        text_config=text("Granite", vocab_size=49156, tie_word_embeddings=True, **GRANITE),
        vision_config=hf.SiglipVisionConfig(**TOWER, image_size=32),
        image_token_index=49152,
        image_grid_pinpoints=GRID,
        vision_feature_layer=[-2, -1],
        vision_feature_select_strategy="full",
        tie_word_embeddings=True,
    ),
    "mistral3": lambda: mistral3(text("Mistral", vocab_size=49156, head_dim=128, sliding_window=None)),
    "mistral3-yarn": lambda: mistral3(ministral(vocab_size=49156)),
}
POOLERS = {
    "roberta": (hf.AutoModel, lambda: hf.RobertaConfig(**ROBERTA), "cls_token"),
    "xlm-roberta": (hf.AutoModel, lambda: hf.XLMRobertaConfig(**ROBERTA), "mean_tokens"),
    "qwen3-embedder": (hf.AutoModelForCausalLM, CONFIGS["qwen3"], "lasttoken"),
    "xlm-reranker": (hf.AutoModelForSequenceClassification, lambda: hf.XLMRobertaConfig(**ROBERTA, num_labels=1), None),
    "bert": (hf.AutoModel, lambda: hf.BertConfig(**ENCODER, vocab_size=49152), "mean_tokens"),
    "bert-reranker": (
        hf.AutoModelForSequenceClassification,
        lambda: hf.BertConfig(**ENCODER, vocab_size=49152, num_labels=1),
        None,
    ),
    "roberta-reranker": (
        hf.AutoModelForSequenceClassification,
        lambda: hf.RobertaConfig(**ROBERTA, num_labels=1),
        None,
    ),
}
NEWER_ENCODERS = {
    "distilbert": lambda **more: hf.DistilBertConfig(dim=64, hidden_dim=128, n_layers=2, n_heads=4, **more),
    # Its window is far shorter than the tests' texts.
    "modernbert": lambda **more: hf.ModernBertConfig(**ENCODER, **MODERN_IDS, local_attention=16, **more),
    "mpnet": lambda **more: hf.MPNetConfig(**ENCODER, **more),  # has relative biases, and stands for all the others
}
for family, make in NEWER_ENCODERS.items():
    POOLERS[family] = (hf.AutoModel, make, "mean_tokens")
    POOLERS[f"{family}-reranker"] = (hf.AutoModelForSequenceClassification, partial(make, num_labels=1), None)
for family in ("bert", "roberta", "xlm-roberta", *NEWER_ENCODERS):
    POOLERS[f"{family}-tagger"] = (hf.AutoModelForTokenClassification, POOLERS[family][1], None)


def build(name, folder, small=False, config=None):
    """`small` gives it a vocabulary of a few hundred words, which makes a model several times cheaper to run."""
    kind, make, pooling = POOLERS.get(name) or (hf.AutoModelForCausalLM, CONFIGS[name], None)
    config = config or make()
    tokenizer = _small_tokenizer(config) if small else hf.AutoTokenizer.from_pretrained(SMOL)
    if small:
        config.get_text_config().vocab_size = WORDS + 4
        if hasattr(config, "vision_config"):
            config.image_token_index = WORDS
    if pooling:
        _pooling_files(folder, pooling)
    if hasattr(config, "vision_config"):
        kind = hf.AutoModelForImageTextToText
        _processor_files(folder, config, tokenizer)
    torch.manual_seed(0)
    model = kind.from_config(config)
    for weight_name, weight in model.named_parameters():
        scales = weight.dim() == 1 and weight_name.endswith("weight")
        weight.data.normal_(1.0 if scales else 0.0, 0.12)
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def copy(source, folder):
    return shutil.copytree(source, folder, dirs_exist_ok=True)


def quantize(source, folder, scale_type=torch.float32, scheme="channel", ignore=("lm_head", "vision", "projector")):
    """An 8-bit copy, as fms-model-optimizer 0.8.7 lays it out. Layers with a word of `ignore` in their name stay.

    An FP8 scale is up to 32 times larger than it need be. That costs no precision, and a misplaced scale shows.
    """
    weights = load_file(copy(source, folder) / "model.safetensors")
    strategy, activations = SCHEMES[scheme]
    linear = [name.removesuffix(".weight") for name in weights if LINEAR.search(name) and weights[name].dim() == 2]
    ignored = [path for path in linear if any(word in path for word in ignore)]
    generator = torch.Generator().manual_seed(0)
    for path in (path for path in linear if path not in ignored):
        weight = weights[f"{path}.weight"].float()
        largest = weight.abs().amax(1, keepdim=True) if strategy == "channel" else weight.abs().max().reshape(1)
        headroom = 2 ** torch.randint(6, largest.shape, generator=generator)
        scale = (largest / 127 if scheme == "int8" else largest * headroom / 448).to(scale_type)
        weights[f"{path}.weight"] = _rounded(weight / scale, scheme == "int8")
        weights[f"{path}.weight_scale"] = scale
        if activations and not activations["dynamic"]:
            weights[f"{path}.input_scale"] = torch.tensor([64 / 448], dtype=scale_type)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    edit_config(folder, quantization_config=quantization_config(scheme, ignored))
    return folder


def _rounded(values, int8):
    return values.round().clamp(-128, 127).to(torch.int8) if int8 else values.clamp(-448, 448).to(torch.float8_e4m3fn)


def quantization_config(scheme, ignored=()):
    strategy, activations = SCHEMES[scheme]
    unset = dict.fromkeys(("actorder", "block_structure", "group_size", "scale_dtype", "zp_dtype"))
    kind = "int" if scheme == "int8" else "float"
    bits = unset | {"num_bits": 8, "type": kind, "symmetric": True, "observer_kwargs": {}}
    layout = f"{kind}-quantized" if activations else "naive-quantized"
    group = {
        "format": layout,
        "targets": ["Linear"],
        "weights": bits | {"strategy": strategy, "dynamic": False, "observer": "memoryless_minmax"},
        "input_activations": activations and bits | activations,
        "output_activations": None,
    }
    return {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": layout,
        "config_groups": {"group_0": group},
        "ignore": list(ignored),
        "global_compression_ratio": None,
        "kv_cache_scheme": None,
        "sparsity_config": {},
        "transform_config": {},
        "version": "0.18.0",
    }


def dequantize(source, folder):
    """An fp32 copy with the values that a quantized checkpoint stands for."""
    int8 = json.loads((source / "config.json").read_text())["quantization_config"]["format"] == "int-quantized"

    def widen(weights):
        for name in [name for name in weights if name.endswith(("_scale", "_zero_point"))]:
            scale, weight = weights.pop(name), name.removesuffix("_scale")
            if name.endswith("weight_scale"):
                if weights[weight].dtype.itemsize > 1:
                    weights[weight] = _rounded(weights[weight] / scale, int8)
                weights[weight] = weights[weight].float() * scale.float()

    edit_weights(copy(source, folder), widen)
    edit_config(folder, without=["quantization_config"])
    return folder


def edit_config(folder, without=(), **changes):
    config = json.loads((folder / "config.json").read_text())
    _write(folder / "config.json", {name: config[name] for name in config if name not in without} | changes)


def edit_weights(folder, change):
    weights = load_file(folder / "model.safetensors")
    change(weights)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def _small_tokenizer(config):
    """Its words are w3, w4 and so on, with those ids."""
    special = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    words = [*special.values(), *(f"w{index}" for index in range(len(special), WORDS))]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing("$A", "$A </s> $B:1", [("</s>", 2)])
    types = ["token_type_ids"] if config.model_type == "bert" else []
    inputs = ["input_ids", "attention_mask", *types]
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, model_input_names=inputs, pad_token="</s>", **special)


def _pooling_files(folder, mode):
    parts = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")]
    _write(
        folder / "modules.json",
        [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in parts],
    )
    _write(folder / "1_Pooling/config.json", {f"pooling_mode_{mode}": True})


def _processor_files(folder, config, tokenizer):
    if config.model_type == "llava_next":
        name, tokens, square = "LlavaNext", {"image_token": "<image>"}, {"height": 32, "width": 32}
        image = {"size": square, "crop_size": square, "image_grid_pinpoints": GRID}
        whole = {"vision_feature_select_strategy": config.vision_feature_select_strategy}
        whole["num_additional_image_tokens"] = int(config.vision_config.model_type == "clip_vision_model")
    else:
        name, image = "Pixtral", {"size": {"longest_edge": 192}, "patch_size": 8}
        whole = {"spatial_merge_size": config.spatial_merge_size}
        tokens = {"image_token": "[IMG]", "image_break_token": "[IMG_BREAK]", "image_end_token": "[IMG_END]"}
    tokenizer.add_special_tokens({"additional_special_tokens": list(tokens.values())})
    tokenizer.chat_template = (
        "{% for message in messages %}{% for part in message['content'] %}"
        f"{{{{ '{tokens['image_token']}' if part['type'] == 'image' else part['text'] }}}}"
        "{% endfor %}{% endfor %}"
    )
    named = {"processor_class": f"{name}Processor"}
    _write(folder / "preprocessor_config.json", named | image | {"image_processor_type": f"{name}ImageProcessor"})
    _write(folder / "processor_config.json", named | whole | tokens | {"patch_size": 8})


def _write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
