"""Which of vLLM's parsers reads a model's tool calls. A fine-tune may change the format, so its template decides."""

MISTRAL_MARK = "[TOOL_CALLS]"


def parser_for(model_type: str, template: str) -> str | None:
    """None if the chat template teaches no format that we know."""
    is_granite = model_type.startswith("granite")
    if "<tool_call>" in template and "<function=" in template:
        return "granite_toolcall_parser" if is_granite else "qwen3_xml"
    if "<tool_call>" in template:
        return "granite4" if is_granite else "hermes"
    if "<|tool_call|>" in template and is_granite:
        return "granite"
    if MISTRAL_MARK in template:
        return "mistral"
    if "ipython" in template and '"parameters"' in template:
        return "llama3_json"
    return None
