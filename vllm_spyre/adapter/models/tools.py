"""Give a server the tool parser of its model, unless its flags say otherwise."""

from argparse import Namespace

from vllm.tokenizers import cached_tokenizer_from_config
from vllm.tool_parsers import ToolParserManager
from vllm.utils.mistral import is_mistral_tokenizer

from vllm_spyre.adapter.models.inspection import Model
from vllm_spyre.adapter.shims.parsers import parse_only_what_was_offered
from vllm_spyre.core.models import tool_calls
from vllm_spyre.core.startup.report import Finding


def choose_parser(server: Namespace, model: Model) -> list[Finding]:
    from vllm.renderers.chat_utils import load_chat_template

    tokenizer = None if model.pooling else cached_tokenizer_from_config(model.config)
    if tokenizer is None:
        return []
    parse_only_what_was_offered()
    if server.tool_call_parser or server.enable_auto_tool_choice is False:
        return []
    if is_mistral_tokenizer(tokenizer):
        template = tool_calls.MISTRAL_MARK
    else:
        template = load_chat_template(server.chat_template) or tokenizer.chat_template or ""
    if isinstance(template, dict):
        template = template.get("tool_use") or template.get("default", "")
    name = tool_calls.parser_for(model.text["model_type"], template)
    if name not in ToolParserManager.list_registered():
        return [Finding("tools", "ok", "Off, since the chat template shows no format of calls that has a parser.")]
    try:
        ToolParserManager.get_tool_parser(name)(tokenizer)
    except (RuntimeError, ValueError) as error:  # a default must not stop a start
        return [Finding("tools", "note", f"Off, since the parser {name} does not fit the tokenizer: {error}")]
    server.tool_call_parser, server.enable_auto_tool_choice = name, True
    return [Finding("tools", "ok", f"The parser is {name}, with automatic tool choice.")]
