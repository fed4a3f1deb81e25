"""Arguments, config files and vLLM's CPU variables as people write them, and messages that hide secrets."""

import pytest

from vllm_spyre.core.config import command_line
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.startup import report
from vllm_spyre.core.startup.checks import unused_cpu_variables
from vllm_spyre.device.cpu import variables

FLAGS = {"-tp", "--port", "--api-key", "--cache", "--no-cache", "--grpc", "--pooler-config"}


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("-tp 1", ["-tp", "1"]),
        ("  --max_model_len \t512 \r\n", ["--max_model_len", "512"]),
        ("--grpc ", ["--grpc"]),
        ("--served-model-name my model", ["--served-model-name", "my model"]),
        ("--served-model-name m --api-key k -tp=2", ["--served-model-name", "m", "--api-key", "k", "-tp=2"]),
        ('--overrides {"a": "b --port 1"}', ["--overrides", '{"a": "b --port 1"}']),
        ("""--overrides '{"a": 1}' --port 1""", ["--overrides", '{"a": 1}', "--port", "1"]),
        ("--pooler_config.task embed", ["--pooler_config.task", "embed"]),
        ("--chat-template={{ a -b }} \n", ["--chat-template={{ a -b }} \n"]),
        ("--config=my file.yaml", ["--config", "my file.yaml"]),
        ("/models/my model", ["/models/my model"]),
        ('{"a": "--port 1"}', ['{"a": "--port 1"}']),
        ("-1", ["-1"]),
        ("", [""]),
    ],
)
def test_an_argument_is_split_as_a_shell_would_and_its_value_stays_whole(argument, words):
    assert command_line.split([argument], FLAGS) == words


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_is_read_however_it_was_saved(encoding, tmp_path):
    text = "port: 1\r\ncache: false\r\ngrpc: no\r\napi-key: [a, b]\r\nallowed-origins: [x]\r\npooler-config: {task: y}"
    (path := tmp_path / "own.yaml").write_bytes(text.encode(encoding))
    assert command_line.read_config(str(path), FLAGS) == [
        *("--port", "1", "--no-cache", "--api-key", "a", "b"),
        *("--allowed-origins", '["x"]', "--pooler-config", '{"task": "y"}'),
    ]


def test_a_message_is_one_line_with_no_secret(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_one")
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    finding = report.Finding("model", "fail", "1 'hf_one' at\n  https://me:two@host/a with a key")
    assert report.printable([finding], ["key", ""])[0].text == "1 '***' at https://***@host/a with a ***"


def test_cpu_variables_have_vllms_meanings():
    bind, cache = variables.BIND, variables.CACHE
    assert variables.read({bind: '"0-2, 8|3"', cache: "40"}) == variables.CpuVariables(40, ({0, 1, 2, 8}, {3}), 4)
    assert variables.read({bind: "nobind", "OMP_NUM_THREADS": "6"}).threads == 6
    assert variables.read({bind: "auto", cache: "0"}) == variables.CpuVariables()
    for name, value in ((bind, "3-1"), (bind, "0|"), (bind, "all"), (cache, "4GiB"), (cache, "-1")):
        with pytest.raises(Refusal, match=name):
            variables.read({name: value})


def test_cpu_variables_with_no_effect_are_named():
    environ = {variables.BIND: "0", variables.CACHE: "4", "VLLM_CPU_NUM_OF_RESERVED_CPU": "1", "VLLM_PORT": "1"}
    assert unused_cpu_variables(environ, variables.used(environ)) == ["VLLM_CPU_NUM_OF_RESERVED_CPU"]
    assert unused_cpu_variables(environ, used=()) == sorted(environ.keys() - {"VLLM_PORT"})
    assert variables.used({variables.BIND: "auto"}) == [variables.CACHE]
