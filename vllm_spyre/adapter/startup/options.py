"""Hold vLLM's options to the table of what each does here."""

import copy
import os
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from vllm import envs
from vllm.engine.arg_utils import EngineArgs

from vllm_spyre.adapter.startup.option_table import HARMLESS, HONOURED, INSTEAD, REFUSED
from vllm_spyre.core.startup.report import Finding, catching

ALLOWED = {name: allowed for options in REFUSED.values() for name, allowed in options.items()}
SORTED = {*ALLOWED, *HONOURED, *HARMLESS}
NESTED = {name.partition(".")[0] for name in SORTED if "." in name}  # configs that are sorted field by field


def refusals(values: Mapping[str, Any]) -> list[Finding]:
    """One for each feature that these values of options turn on and we lack."""
    flat = _flatten(values)
    findings = []
    for feature, options in REFUSED.items():
        refused = [name for name in options if name in flat and flat[name] not in options[name]]
        if refused:
            flags = ", ".join(dict.fromkeys(_as_typed(name, flat[name]) for name in refused))
            text = f"Leave out {flags}: this plugin does not support {feature}. {INSTEAD.get(feature, '')}"
            findings.append(Finding("options", "fail", text.strip()))
    return findings


def notes(given: Mapping[str, Any]) -> list[Finding]:
    """`given` are the options that differ from their defaults."""
    findings = []
    for name in given:
        if name in HARMLESS:
            findings.append(Finding("options", "note", f"{flag(name)} has no effect here."))
        elif name not in SORTED | NESTED:
            findings.append(Finding("options", "unknown", f"{flag(name)} is newer than this plugin."))
    return findings


def without_harmless(given: EngineArgs) -> EngineArgs:
    defaults = vars(EngineArgs(model=given.model, revision=given.revision))
    args = copy.copy(given)
    vars(args).update({name: value for name, value in defaults.items() if name in HARMLESS})
    args.attention_config = defaults["attention_config"]  # its fields are harmless or were refused
    return args


def of_variables() -> list[Finding]:
    """vLLM reads all of its variables only once the model is loaded."""
    findings: list[Finding] = []
    for name in sorted(envs.environment_variables.keys() & os.environ.keys()):
        with catching(findings, "settings", f"{name} is not valid"):
            value = envs.environment_variables[name]()
            if name == "VLLM_USE_RUST_FRONTEND" and value:
                text = f"Unset {name}: the Rust front end would go round the API key and the limits on requests."
                findings.append(Finding("settings", "fail", text))
    return findings


def quantization(given: str | None) -> str | None:
    """vLLM takes this name in any letter case."""
    return given and given.strip().lower()


def flag(name: str) -> str:
    if name == "_api_process_count":
        return "--api-server-count"
    option, dot, field = name.partition(".")
    return f"--{option.replace('_', '-')}{dot}{field}"


def _as_typed(name: str, value: Any) -> str:
    """A config's value is left out, as it may hold a secret."""
    plain = isinstance(value, str | int | float) and not isinstance(value, bool) and not name.endswith("_config")
    return f"{flag(name)} {value}" if plain else flag(name)


def _flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    flat = {**values, "quantization": quantization(values.get("quantization"))}
    for name in NESTED & values.keys():
        config = values[name]
        if is_dataclass(config):
            config = {field.name: getattr(config, field.name) for field in fields(config)}
        if isinstance(config, dict):
            flat |= {f"{name}.{key.replace('-', '_')}": value for key, value in config.items()}
    return flat
