"""`check` finds all that would stop `serve`, and gives each fault one line. Both call the function that runs here."""

import json
import logging
import socket
import subprocess
import sys
from argparse import Namespace
from unittest import mock

import pytest
from vllm.config import StructuredOutputsConfig
from vllm.entrypoints.common.cli_args import init_parser_plugin
from vllm.logger import configure_logging_from_args
from vllm.tool_parsers import ToolParserManager

from tests.support import checkpoints
from vllm_spyre import GUARD, cli
from vllm_spyre.adapter.startup import arguments, commands
from vllm_spyre.core.errors import Refusal

LOOPBACK = ["--host", "127.0.0.1", "--port", "0"]
FILES = {
    "broken.jinja": "{% for message in messages %}",
    "broken.py": "raise RuntimeError('no licence')",
    "junk.pem": "junk",
    "list.yaml": "- port",
    "unclosed.yaml": "port: 0\napi-key: [sesame",
    "unknown.yaml": "api-kye: sesame",
    "nested.yaml": "config: list.yaml",
    "grpc.yaml": "grpc: true",
    "parser.py": (
        "from vllm.tool_parsers import ToolParser, ToolParserManager\n"
        "ToolParserManager.register_module('mine', module=type('Mine', (ToolParser,), {}))\n"
        "print('a plugin may print')"
    ),
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module", autouse=True)
def one_parser():
    """To build vLLM's parser takes longer than most of these checks."""
    root = commands._parser(model=None)

    def fresh(**_):  # vLLM writes to this default
        arguments._parsers(root, ["serve"])[-1].set_defaults(structured_outputs_config=StructuredOutputsConfig())
        return root

    configure_logging_from_args(Namespace())  # now, or it would keep the stream of the first test
    with mock.patch.object(commands, "_parser", fresh):
        yield


@pytest.fixture(autouse=True)
def one_tokenizer(monkeypatch):
    """vLLM copies it for each of the server's threads, which takes a second."""
    monkeypatch.setattr("vllm.renderers.base.maybe_make_thread_pool", lambda *_: None)


@pytest.fixture
def check(capsys):
    def run(*words):
        with mock.patch.object(logging.getLogger("vllm"), "handlers", [logging.StreamHandler()]):
            status = cli._check([*map(str, words), "--json"])
        printed = capsys.readouterr()
        report = json.loads(printed.out)
        assert list(report) == ["ok", "limits", "findings"] and status == (0 if report["ok"] else 1)
        assert "sesame" not in printed.out + printed.err and "Traceback" not in printed.out + printed.err
        return report

    return run


def texts(report, status):
    return [finding["text"] for finding in report["findings"] if finding["status"] == status]


def parse(*words):
    return arguments.parse(commands._parser(), ["serve", *words])


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--max-modl-len 5", "no option --max-modl-len"),
        ("--max-num-seqs many", "--max-num-seqs: invalid"),
        ("--api-kye sesame", "no option --api-kye"),
        ("--api=sesame", "ambiguous option: --api"),
        ("--hf-token hf sesame --seed 1 sesame", "belongs to no option"),
        ("--task embed", "--runner"),
        ('--kv-events-config {"topic":"sesame","hwm":"x"}', "hwm"),
        ("--config none.yaml", "none.yaml cannot be read: No such file"),
        ("--config list.yaml", "`option: value`"),
        ("--config unclosed.yaml", "not valid YAML: see line 2"),
        ("--config unknown.yaml", "no option --api-kye"),
        ("--config nested.yaml", "cannot name another"),
        ("--config=grpc.yaml", "--grpc"),
        ("--headless", "--headless"),
        ("--grpc-port 0", "--grpc-port"),
        ("--api-server-count 0", "--api-server-count 0"),
        ("--lora-modules a=b", "--lora-modules"),
        ('--watermark-config {"key":"sesame"}', "--watermark-config"),
        ("--profiler-config.profiler cuda", "--profiler-config"),
        ("--aux-output-config.enable_return_routed_experts true", "--aux-output-config"),
        ("--attention-config.use_non_causal true", "--attention-config.use_non_causal"),
        ("--spec-method eagle --spec-model x", "--spec-method eagle"),
        ("--spec-method ngram", "num_speculative_tokens"),
        ("--chat-template none.jinja", "none.jinja"),
        ("--chat-template broken.jinja", "--chat-template is not usable: Unexpected end of template"),
        ("--enable-auto-tool-choice", "requires --tool-call-parser"),
        ("--tool-call-parser nope", "--tool-call-parser nope is not known"),
        ("--reasoning-parser nope", "--reasoning-parser nope is not known"),
        ("--reasoning-parser deepseek_r1", "tokenizer"),
        ("--tool-parser-plugin none.py", "none.py cannot be imported"),
        ("--reasoning-parser-plugin broken.py", "no licence"),
        ("--middleware nope.Nope", "No module named 'nope'"),
        ("--middleware os.sep", "--middleware os.sep is not usable"),
        ("--middleware threading.Event", "--middleware threading.Event is not usable"),
        ("--allowed-origins 5", "take JSON lists"),
        ("--logits-processors nope:Nope", "nope:Nope (No module named 'nope')"),
        ("--additional-config x", "--additional-config"),
        ("--kv-cache-memory-bytes -5", "--kv-cache-memory-bytes -5"),
        ("--ssl-certfile none.pem", "--ssl-certfile none.pem"),
        ("--ssl-certfile junk.pem", "--ssl-* options are not usable"),
        ("--ssl-keyfile junk.pem", "need --ssl-certfile"),
        ("--port 70000", "--port 70000 cannot be used"),
        ("--uds none/socket", "--uds none/socket cannot be used"),
        ("--generation-config .", "generation_config.json"),
        ("--override-generation-config.temperature -1", "temperature"),
        ("--allowed-local-media-path none", "none is not a folder"),
        ("--worker-extension-cls nope.Nope", "--worker-extension-cls"),
        ("--logging-config.pylogging_config_file none.json", "none.json"),
        ('--kv-events-config {"enable_kv_cache_events":true,"endpoint":"5557"}', "must start with tcp://"),
        ("--shutdown-timeout -1", "shutdown_timeout"),
        ("--hf-token sesame --chat-template sesame", "(***)"),
    ],
)
def test_a_fault_is_one_line_that_names_it(flags, named, check, tiny):
    (failure,) = texts(check(tiny("llama"), *LOOPBACK, *flags.split()), "fail")
    assert named in failure and "\n" not in failure


@pytest.mark.parametrize(
    ("name", "value", "named"),
    [
        ("VLLM_USE_RUST_FRONTEND", "1", "Unset VLLM_USE_RUST_FRONTEND"),
        ("VLLM_HTTP_TIMEOUT_KEEP_ALIVE", "long", "VLLM_HTTP_TIMEOUT_KEEP_ALIVE is not valid"),
        ("VLLM_CPU_OMP_THREADS_BIND", "99999", "names processor 99999"),
        ("VLLM_SPYRE_NUM_CPUS", "all", "VLLM_SPYRE_NUM_CPUS"),
    ],
)
def test_a_bad_variable_is_named(name, value, named, check, monkeypatch):
    monkeypatch.setenv(name, value)
    (failure,) = texts(check(*LOOPBACK), "fail")
    assert named in failure


def test_a_port_in_use_stops_serve_and_is_a_note_to_check(check, tiny):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = [str(tiny("llama")), "--host", "127.0.0.1", "--port", str(taken.getsockname()[1])]
        report = check(*words)
        assert report["ok"] and any("is in use" in text for text in texts(report, "note"))
        with pytest.raises(Refusal, match=r"^address: .* is in use"):
            commands.accept_server(parse(*words))


def test_good_files_and_plugins_pass(check, tiny, tmp_path):
    openssl = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    subprocess.run([*openssl.split(), "-keyout", "key.pem", "-out", "cert.pem"], check=True, capture_output=True)
    (tmp_path / "generation_config.json").write_text('{"do_sample": true, "temperature": 0.5}')
    flags = (
        "--ssl-certfile cert.pem --ssl-keyfile key.pem --generation-config . --uds socket --api-key sesame "
        "--enable-auto-tool-choice --tool-parser-plugin parser.py --tool-call-parser mine --chat-template {{messages}} "
        "--middleware starlette.middleware.gzip.GZipMiddleware --spec-method ngram --spec-tokens 3"
    )
    report = check(tiny("llama"), *flags.split())
    assert texts(report, "fail") == [] and not (tmp_path / "socket").exists()
    assert report["limits"]["rows"] == report["limits"]["max_num_seqs"] + 3


def test_the_model_is_seen_however_it_is_named(check, tiny, tmp_path):
    (tmp_path / "own.yaml").write_text(f"model: {tiny('llama')}\nmax-model-len: 320")
    assert check(*LOOPBACK)["limits"] is None
    assert check("--config own.yaml", *LOOPBACK)["limits"]["max_model_len"] == 320
    assert check(*LOOPBACK, f"--model {tiny('llama')}", "-tp 1 --max-model-len 448")["limits"]["max_model_len"] == 448


def test_a_config_file_turns_options_off_and_keeps_its_middleware_behind_the_guard(tmp_path):
    (tmp_path / "own.yaml").write_text("enable_prefix_caching: false\nmiddleware: [a.A, b.B]\napi-key: sesame")
    args = parse("model", "--config=own.yaml", "--middleware", "c.C").args
    assert (args.enable_prefix_caching, args.api_key) == (False, ["sesame"])
    assert args.middleware == ["a.A", "b.B", "c.C", GUARD]


def test_only_a_secrets_own_values_are_hidden():
    assert parse("model", "--api-key", "a", "b", "-tp", "1", "--hf-tok=c", "--seed", "2").secrets == ["a", "b", "c"]


def test_vllm_can_import_a_plugin_that_is_named_by_a_relative_path():
    init_parser_plugin(parse("model", "--tool-parser-plugin", "./parser.py").args)
    assert "mine" in ToolParserManager.list_registered()


def test_a_harmless_option_gets_a_note_and_does_not_reach_vllm(check, tiny):
    flags = "--gpu-memory-utilization 0.5 --mamba-block-size 8 --no-enable-prefix-caching --max-loras 4 -O3"
    report = check(tiny("llama"), *LOOPBACK, *flags.split())
    assert report["ok"]  # vLLM itself would refuse a Mamba block size without prefix caching
    noted = {text.split()[0] for text in texts(report, "note") if "no effect" in text}
    assert noted == {"--gpu-memory-utilization", "--mamba-block-size", "--max-loras", "--optimization-level"}


def test_a_pooling_model_takes_all_its_positions_and_no_sampling_options(check, tiny, tmp_path):
    folder = checkpoints.copy(tiny("roberta"), tmp_path / "model")
    positions = json.loads((folder / "config.json").read_text())["max_position_embeddings"] - 2  # after its pad id
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 32, "do_lower_case": false}')
    assert check(folder, *LOOPBACK)["limits"]["max_model_len"] == 32
    report = check(folder, *LOOPBACK, "--max-model-len", positions)
    assert report["ok"] and report["limits"]["max_model_len"] == positions
    for flags, named in (
        (f"--max-model-len {positions + 1}", f"{positions} or less"),
        ("--logits-processors a:B", "not supported for pooling"),
        ("--pooler-config.task classify", "classify"),
    ):
        assert named in texts(check(folder, *LOOPBACK, *flags.split()), "fail")[0]


def test_vllms_other_commands_are_validated_or_refused(tiny, monkeypatch):
    with pytest.raises(Refusal, match="--lora-modules"):
        commands.accept_batch(parse("model", "--lora-modules", "a=b"))
    with pytest.raises(Refusal, match="--grpc"):
        commands.accept_renderer(parse("model", "--grpc"))
    parsed = parse(str(tiny("llama")), *LOOPBACK)
    commands.accept_renderer(parsed)
    assert parsed.args.allowed_media_domains == ["no-domain-is-allowed.invalid"]
    for command in ("preload", "snapshot"):
        monkeypatch.setattr(sys, "argv", ["vllm", command])
        with pytest.raises(Refusal, match=f"`vllm {command}` is not supported"):
            commands._parser().parse_args()
