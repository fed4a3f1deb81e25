"""The modules that sentence-transformers runs around a transformer. Each is read into a Chain, or refused by name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import checkpoint

MODULES, MODEL_SETTINGS = "modules.json", "config_sentence_transformers.json"
TRANSFORMER_SETTINGS = tuple(f"sentence_{family}_config.json" for family in ("bert", "roberta", "xlm-roberta"))
FILES = (MODULES, MODEL_SETTINGS, *TRANSFORMER_SETTINGS, "*/config.json")

# Each mode's flag in the older spelling, in the order in which several modes are concatenated.
MODE_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
ACTIVATIONS = ("Identity", "Tanh", "Sigmoid", "Softmax", "Softplus", "ReLU", "LeakyReLU", "ELU", "GELU", "SiLU", "Mish")
CHOOSE_MODE = """choose a mode with --pooler-config '{"pooling_type": "MEAN"}' (or CLS or LAST)"""

# Settings of the Transformer module that we apply, or that change no result of encode() or predict().
KNOWN_SETTINGS = {"max_seq_length", "do_lower_case", "unpad_inputs", "query_length", "document_length", "backend"}
KNOWN_ARGUMENTS = {"model_max_length", "padding_side", "dtype", "torch_dtype", "attn_implementation"}
KNOWN_ARGUMENTS |= {"trust_remote_code", "add_pooling_layer", "use_cache"}
ARGUMENT_GROUPS = {"model_args", "tokenizer_args", "config_args", "model_kwargs", "processor_kwargs", "config_kwargs"}


class Module(NamedTuple):
    kind: str  # the class's name; with its package, if that is not sentence-transformers
    path: str


@dataclass(frozen=True)
class Step:
    """A module that maps the pooled vector to another."""

    kind: Literal["Dense", "LayerNorm", "Normalize"]
    path: str
    inputs: int
    outputs: int
    bias: bool = True
    activation: str = "Identity"  # a class of torch.nn
    residual: bool = False

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Its weights."""
        if self.kind == "Normalize":
            return {}
        if self.kind == "LayerNorm":
            return {"norm.weight": (self.inputs,), "norm.bias": (self.inputs,)}
        shapes: dict[str, tuple[int, ...]] = {"linear.weight": (self.outputs, self.inputs)}
        if self.bias:
            shapes["linear.bias"] = (self.outputs,)
        if self.residual and self.inputs != self.outputs:
            shapes["residual.weight"] = (self.outputs, self.inputs)
        return shapes


@dataclass(frozen=True)
class Chain:
    """In the order of use. A classifier has the first two fields alone."""

    max_seq_length: int | None = None
    lower_case: bool = False
    prompt: str = ""  # goes before each text that names no other
    modes: tuple[str, ...] = ()  # their vectors are concatenated
    include_prompt: bool = True  # in the pooled tokens
    steps: tuple[Step, ...] = ()
    normalize: bool = False  # a last Normalize is no step, since a request can turn it off
    width: int = 0  # of the vector, before truncate_dim
    truncate_dim: int | None = None


class _Settings:
    """A JSON file, which may be absent, whose values are checked as they are read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.values: dict[str, Any] = checkpoint.read_json(path) if path.exists() else {}

    def get(self, name: str, kind: type, default: Any = None) -> Any:
        value = self.values.get(name)
        if value is None:
            return default
        if type(value) is not kind or (type(value) is int and value < 1):
            wanted = {bool: "true or false", int: "a whole number above 0", str: "a string", dict: "an object"}[kind]
            raise Refusal(f"{self.path} has {name}={value!r}, which must be {wanted}.")
        return value

    def require(self, name: str, value: object) -> None:
        found = self.values.get(name)
        if found is not None and found != value:
            raise Refusal(f"{self.path} has {name}={found!r}, and only {value!r} can be computed here.")


def modules(folder: Path) -> list[Module]:
    """Empty for a plain transformers folder."""
    file = folder / MODULES
    found = []
    for entry in checkpoint.read_json(file, list) if file.exists() else ():
        if not isinstance(entry, dict) or not all(isinstance(entry.get(key), str) for key in ("type", "path")):
            raise Refusal(f"{file} has an entry without a type and a path. Download it again.")
        kind, path = entry["type"], PurePosixPath(entry["path"])
        if path.is_absolute() or ".." in path.parts:
            raise Refusal(f"{file} has the path {path}, which leaves the model's folder.")
        is_standard = kind.startswith("sentence_transformers.")
        found.append(Module(kind.rpartition(".")[2] if is_standard else kind, str(path)))
    if found and found[0].kind == "Transformer" and found[0].path != ".":
        raise Refusal(f"{folder} keeps its transformer in the subfolder {found[0].path}. {checkpoint.SAVE_AGAIN}")
    return found


def has_pooling(folder: Path) -> bool:
    return any(module.kind == "Pooling" for module in modules(folder))


def activation(name: object, where: object) -> str:
    """The class of torch.nn that a config names. Nothing that a config names is imported."""
    package, _, short = str(name).rpartition(".")
    if not package.startswith("torch.nn") or short not in ACTIVATIONS:
        raise Refusal(f"{where} names the activation {name}. Supported, from torch.nn: {', '.join(ACTIVATIONS)}.")
    return short


def read_classifier(folder: Path) -> Chain:
    found = modules(folder)
    if not found:
        return Chain()
    _require_kinds(folder, found, ["Transformer"], others=())
    settings = _Settings(folder / MODEL_SETTINGS)
    if _default_prompt(settings):
        raise Refusal(f"{settings.path} has a default_prompt_name, which is supported for embedders alone.")
    return _transformer(folder, "sequence-classification", "logits", "scores")


def read_embedder(folder: Path, config: Mapping[str, Any], chosen_mode: str | None = None) -> Chain:
    """`config` is the transformer's. `chosen_mode` is the user's, and replaces the folder's."""
    found = modules(folder)
    if not found:
        return _plain_embedder(folder, config, chosen_mode)
    settings = _Settings(folder / MODEL_SETTINGS)
    settings.require("model_type", "SentenceTransformer")
    _require_kinds(folder, found, ["Transformer", "Pooling"], others=("Dense", "LayerNorm", "Normalize", "Dropout"))
    pooling = _Settings(folder / found[1].path / "config.json")
    modes = (chosen_mode,) if chosen_mode else _modes(pooling)

    width = len(modes) * config["hidden_size"]
    steps = []
    for module in found[2:]:
        if module.kind != "Dropout":  # which acts in training alone
            steps.append(_step(folder, module, width))
            width = steps[-1].outputs
    normalize = bool(steps) and steps[-1].kind == "Normalize"
    return replace(
        _transformer(folder, "feature-extraction", "last_hidden_state", "token_embeddings"),
        prompt=_default_prompt(settings),
        modes=modes,
        include_prompt=pooling.get("include_prompt", bool, True),
        steps=tuple(steps[:-1] if normalize else steps),
        normalize=normalize,
        width=width,
        truncate_dim=settings.get("truncate_dim", int),
    )


def _plain_embedder(folder: Path, config: Mapping[str, Any], chosen_mode: str | None) -> Chain:
    """With no modules.json, sentence-transformers' defaults hold, or vLLM's once the user has chosen a mode."""
    width = config["hidden_size"]
    if chosen_mode:
        return Chain(modes=(chosen_mode,), normalize=True, width=width)
    left_over = [path.parent.name for path in sorted(folder.glob("[0-9]_*/config.json"))]
    left_over += [name for name in TRANSFORMER_SETTINGS if (folder / name).exists()]
    if left_over:
        raise Refusal(f"{folder} has {left_over[0]} but no {MODULES}. Copy the whole folder, or {CHOOSE_MODE}.")
    predicts_next = config["architectures"][0].endswith("ForCausalLM") and config.get("is_causal", True)
    return Chain(modes=("lasttoken" if predicts_next else "mean",), width=width)


def _require_kinds(folder: Path, found: list[Module], first: list[str], others: tuple[str, ...]) -> None:
    kinds = [module.kind for module in found]
    if kinds[: len(first)] != first or not set(kinds[len(first) :]) <= set(others):
        supported = ", ".join(first) + (f", then any of {', '.join(others)}" if others else " alone")
        raise Refusal(f"{folder / MODULES} has the modules {', '.join(kinds)}. For this model we compute {supported}.")


def _transformer(folder: Path, task: str, output: str, output_name: str) -> Chain:
    files = [folder / name for name in TRANSFORMER_SETTINGS]
    settings = _Settings(next(filter(Path.exists, files), files[0]))
    required = {
        "transformer_task": task,
        "modality_config": {"text": {"method": "forward", "method_output_name": output}},
        "module_output_name": output_name,
    }
    for name, value in required.items():
        settings.require(name, value)
    arguments = {name: value for group in ARGUMENT_GROUPS for name, value in settings.get(group, dict, {}).items()}
    unknown = {name for name, value in settings.values.items() if value} - KNOWN_SETTINGS - ARGUMENT_GROUPS
    unknown = (unknown - required.keys()) | (arguments.keys() - KNOWN_ARGUMENTS)
    if unknown:
        raise Refusal(f"{settings.path} sets {', '.join(sorted(unknown))}, which we cannot apply.")
    settings.values |= arguments
    max_seq_length = settings.get("model_max_length", int, settings.get("max_seq_length", int))
    return Chain(max_seq_length, settings.get("do_lower_case", bool, False))


def _default_prompt(settings: _Settings) -> str:
    name, prompts = settings.get("default_prompt_name", str), settings.get("prompts", dict, {})
    if name is None:
        return ""
    if name not in (*prompts, "query", "document"):  # the last two are empty unless they are set
        raise Refusal(f"{settings.path} has default_prompt_name={name!r}, which is not among its prompts.")
    return str(prompts.get(name) or "")


def _modes(pooling: _Settings) -> tuple[str, ...]:
    if not pooling.values:
        raise Refusal(f"{pooling.path} is missing or empty. Copy the whole folder, or {CHOOSE_MODE}.")
    known = {"pooling_mode", *MODE_FLAGS.values(), "include_prompt", "embedding_dimension", "word_embedding_dimension"}
    if unknown := pooling.values.keys() - known:
        raise Refusal(f"{pooling.path} sets {', '.join(sorted(unknown))}, which we cannot apply.")
    flagged = [mode for mode, flag in MODE_FLAGS.items() if pooling.get(flag, bool)]
    named = pooling.values.get("pooling_mode", flagged or "mean")
    modes = tuple(map(str, named)) if isinstance(named, list) else (str(named),)
    if not modes or not set(modes) <= MODE_FLAGS.keys():
        raise Refusal(f"{pooling.path} has pooling_mode={named!r}. Supported: {', '.join(MODE_FLAGS)}.")
    return modes


def _step(folder: Path, module: Module, width: int) -> Step:
    settings = _Settings(folder / module.path / "config.json")
    for name in ("module_input_name", "module_output_name"):
        settings.require(name, "sentence_embedding")
    if module.kind == "Normalize":
        return Step("Normalize", module.path, width, width)

    sizes = ("in_features", "out_features") if module.kind == "Dense" else ("dimension", "dimension")
    inputs, outputs = (settings.get(name, int) for name in sizes)
    if not inputs or not outputs:
        raise Refusal(f"{settings.path} is missing, or lacks the module's sizes. Copy the whole folder.")
    if inputs != width:
        raise Refusal(f"{settings.path} takes vectors of {inputs} values, but the module before it gives {width}.")
    if module.kind == "LayerNorm":
        return Step("LayerNorm", module.path, width, width)
    function = activation(settings.get("activation_function", str, "torch.nn.Tanh"), settings.path)
    bias, residual = settings.get("bias", bool, True), settings.get("use_residual", bool, False)
    return Step("Dense", module.path, inputs, outputs, bias, function, residual)
