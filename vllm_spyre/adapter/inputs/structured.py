"""Bound a structured output before any back end parses it."""

import json
from contextlib import suppress
from dataclasses import replace

from vllm.config import StructuredOutputsConfig
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import StructuredOutputsParams, check_json_nesting
from vllm.v1.structured_output import StructuredOutputManager

from vllm_spyre.core.requests import grammars


def bounded_config(params: StructuredOutputsParams, config: StructuredOutputsConfig) -> StructuredOutputsConfig:
    """Under `auto`, what could hold XGrammar up goes to llguidance, which limits its own work."""
    check_json_nesting(params.json)
    parts = [params.json, params.regex, params.choice, params.grammar, params.structural_tag, params.whitespace_pattern]
    length = sum(len(part if isinstance(part, str) else json.dumps(part, default=str)) for part in parts if part)
    if length > grammars.MAX_CHARS:
        raise _refusal(f"may have {grammars.MAX_CHARS} characters, the schemas of strict tools included")
    if params.structural_tag:  # only XGrammar reads the tags that tool parsers write
        if grammars.intricate_schema(params.structural_tag):
            raise _refusal("has a strict tool or a tag with too long or branching a pattern, or too many properties")
        return config
    if config.backend != "auto":
        return config

    if params._backend is not None:  # these options were checked before, for another prompt
        costly = params._backend == "guidance"
    else:
        pattern = params.regex or params.grammar or ""
        costly = grammars.intricate_pattern(pattern) or grammars.intricate_schema(params.json)
    return replace(config, backend="guidance") if costly else config


def prepare_llguidance(manager: StructuredOutputManager) -> None:
    """Its tables take a second to build, under the GIL. Left to the first request, they would pause every stream."""
    config = manager.vllm_config
    if config.model_config.skip_tokenizer_init or config.structured_outputs_config.backend not in ("auto", "guidance"):
        return
    with suppress(ValueError, VLLMValidationError):  # it cannot take this tokenizer, as a request for it is told
        manager._get_backend("guidance")


def _refusal(fault: str) -> VLLMValidationError:
    return VLLMValidationError(f"structured_outputs {fault}.", parameter="structured_outputs")
