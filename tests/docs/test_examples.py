"""The examples of docs/clients.md and the README, taken from the pages and run against real servers."""

import json
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support.servers import ROOT, environment, serve

README = (ROOT / "README.md").read_text()
INTRODUCTION, *SECTIONS = (ROOT / "docs/clients.md").read_text().split("\n## ")


def block(text, language, holding=""):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    (found,) = (code for code in blocks if holding in code)
    return found


@pytest.fixture(scope="module")
def aim(tmp_path_factory):
    """Start the page's servers on free ports. Gives a function that puts their addresses into an example."""
    urls = {}
    with ExitStack() as stack:
        for line in block(INTRODUCTION, "sh").replace("\\\n", "").splitlines():
            command = re.fullmatch(r"vllm-spyre serve (\S+) --host (\S+) --port (\d+) (.*) &", line)
            model, host, port, flags = command.groups()
            server = stack.enter_context(serve(model, tmp_path_factory.mktemp(port) / "log", *shlex.split(flags)))
            urls[f"http://{host}:{port}"] = server.url
        yield lambda example: re.sub(r"https?://[\w.:-]+", lambda address: urls[address[0]], example)


@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.splitlines()[0])
def test_an_example_prints_what_the_page_shows(section, aim, capsys):
    exec(aim(block(section, "python")), {})
    assert capsys.readouterr().out.strip() == block(section, "text").strip()


def test_the_readmes_curl(aim):
    reply = subprocess.check_output(["sh", "-c", aim(block(README, "sh", holding="curl "))])
    assert json.loads(reply)["choices"][0]["message"]["content"] == "The capital of France is Paris."


def test_the_readmes_python(tmp_path):
    (script := tmp_path / "example.py").write_text(block(README, "python"))
    env = environment(VLLM_LOGGING_LEVEL="ERROR")
    del env["TQDM_DISABLE"]  # the tests set it, and vLLM then divides by its bar's time of zero
    printed = subprocess.check_output([sys.executable, script], env=env, text=True)
    assert printed.startswith(" Paris")
