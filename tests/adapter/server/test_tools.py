"""Tool calls work with no flags, and a parser leaves other replies alone."""

import json
from types import SimpleNamespace

import openai
import pytest
from transformers import AutoTokenizer
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.parser import ParserManager
from vllm.tool_parsers import ToolParserManager

from tests.support.servers import environment, serve
from vllm_spyre.adapter.models import tools
from vllm_spyre.adapter.shims.parsers import parse_only_what_was_offered
from vllm_spyre.adapter.startup import arguments, commands
from vllm_spyre.core.models.tool_calls import parser_for

GRANITE = "ibm-granite/granite-4.0-350m"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Get the weather", "parameters": CITY}}]
QUESTION = [{"role": "user", "content": "What is the weather in Oslo?"}]


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    log = tmp_path_factory.mktemp("tools") / "log"
    with serve(GRANITE, log, "--reasoning-parser=granite", env=environment()) as server:
        assert "The parser is granite4" in log.read_text()
        yield openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused").chat.completions


def ask(chat, messages, stream, **options):
    options = {"model": GRANITE, "messages": messages, "temperature": 0, "max_tokens": 40} | options
    if not stream:
        return chat.create(**options).choices[0]
    with chat.stream(**options) as events:
        for _ in events:
            pass
        return events.current_completion_snapshot.choices[0]


@pytest.mark.parametrize(
    ("stream", "stop"), [(False, None), (True, None), (False, "Observation:"), (True, "Observation:")]
)
def test_a_call_its_result_and_the_answer(chat, stream, stop):
    choice = ask(chat, QUESTION, stream, tools=TOOLS, stop=stop)
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
    assert json.loads(call.function.arguments) == {"city": "Oslo"}
    called = {"id": call.id, "type": "function", "function": {"name": "weather", "arguments": call.function.arguments}}
    result = {"role": "tool", "tool_call_id": call.id, "content": '{"celsius": 17}'}
    messages = [*QUESTION, {"role": "assistant", "tool_calls": [called]}, result]
    assert "17" in ask(chat, messages, stream, tools=TOOLS, stop=stop).message.content


def test_a_call_that_is_cut_short_is_text_in_a_stream_too(chat):
    texts = [ask(chat, QUESTION, stream, tools=TOOLS, stop="arguments").message.content for stream in (False, True)]
    assert "weather" in texts[0]
    assert texts[1] == texts[0]


def test_a_schema_binds_beside_granites_reasoning_parser(chat):
    schema = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"enum": ["rain", "sun"]}}}
    assert json.loads(ask(chat, QUESTION, False, response_format=schema).message.content) in ("rain", "sun")


@pytest.mark.parametrize("offer", [{}, {"tool_choice": None}, {"tools": TOOLS, "tool_choice": "none"}])
def test_a_reply_shaped_like_a_call_stays_text_unless_a_call_is_allowed(offer):
    parse_only_what_was_offered()
    kind, tokenizer = ParserManager.get_parser("llama3_json", None, True), AutoTokenizer.from_pretrained(GRANITE)
    text = '{"name": "weather", "parameters": {"city": "Oslo"}}'
    allowed = ChatCompletionRequest(messages=QUESTION, tools=TOOLS)
    assert kind(tokenizer, allowed.tools).parse(text, allowed, True)[2]
    request = ChatCompletionRequest(messages=QUESTION, **offer)
    assert kind(tokenizer, request.tools).parse(text, request, True) == (None, text, [])
    delta = kind(tokenizer, request.tools).parse_delta(text, tokenizer.encode(text), request, [1], finished=True)
    assert (delta.content, delta.tool_calls) == (text, [])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [([], "granite4"), (["--tool-call-parser=hermes"], "hermes"), (["--no-enable-auto-tool-choice"], None)],
)
def test_the_users_flags_win(flags, expected, monkeypatch):
    monkeypatch.setattr(tools, "cached_tokenizer_from_config", AutoTokenizer.from_pretrained)
    server = arguments.parse(commands._parser(), ["serve", GRANITE, *flags]).args
    tools.choose_parser(server, SimpleNamespace(pooling=False, config=GRANITE, text={"model_type": "granitemoehybrid"}))
    assert (server.tool_call_parser, bool(server.enable_auto_tool_choice)) == (expected, not flags)


@pytest.mark.parametrize(
    ("model_type", "template", "expected"),
    [
        ("granite", "respond only with <|tool_call|> and a list", "granite"),
        ("granite", "<tool_call>{}</tool_call>", "granite4"),
        ("llama", "<tool_call>{}</tool_call>", "hermes"),
        ("qwen3", "<tool_call><function=", "qwen3_xml"),
        ("mistral", "[TOOL_CALLS]", "mistral"),
        ("llama", 'Environment: ipython {"name": name, "parameters": values}', "llama3_json"),
        ("llama", "{{ messages }}", None),
    ],
)
def test_the_template_decides(model_type, template, expected):
    assert parser_for(model_type, template) == expected
    assert expected in (None, *ToolParserManager.list_registered())
