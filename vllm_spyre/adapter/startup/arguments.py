"""Parse a command line with vLLM's parser, so that each fault is a Refusal that shows no secret."""

import argparse
import inspect
import os
import re
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from typing import Any, NoReturn

from vllm.logger import configure_logging_from_args
from vllm.utils.argparse_utils import FlexibleArgumentParser

from vllm_spyre import GUARD
from vllm_spyre.core.config import command_line
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.startup import report

SECRET_FLAGS = ("--api-key", "--hf-token", "--watermark-config")


@dataclass(frozen=True)
class Parsed:
    args: Namespace
    given: dict[str, Any]  # the options that differ from their defaults
    secrets: list[str]


def parse(root: FlexibleArgumentParser, words: list[str]) -> Parsed:
    parsers = _parsers(root, words)
    flags = set(parsers[-1]._option_string_actions)
    parsers[-1].set_defaults(enable_auto_tool_choice=None)  # so that --no-enable-auto-tool-choice can be told apart
    words = command_line.split(words, flags)
    secrets = _secrets(words)

    def read_config(path: str) -> list[str]:
        from_file = command_line.read_config(path, flags)
        secrets.extend(_secrets(from_file))
        return from_file

    # vLLM's reader drops `option: false` under a subcommand, and its errors quote the file.
    root.load_config_file = read_config
    for parser in parsers:
        parser.error = _refuse  # type: ignore[method-assign]
    findings: list[report.Finding] = []
    with report.catching(findings, "options"):
        args = inspect.unwrap(FlexibleArgumentParser.parse_args)(root, words)
        given = _given(parsers[-1], args)
        configure_logging_from_args(args)
    if findings:
        raise Refusal(report.printable(findings, secrets)[0].text)

    for name in ("tool_parser_plugin", "reasoning_parser_plugin"):
        if os.path.isfile(getattr(args, name)):  # vLLM takes ./parser.py for a relative import, and crashes
            setattr(args, name, os.path.abspath(getattr(args, name)))
    # The last one is outermost, so no other sees a request that the guard would refuse.
    args.middleware = [*(name for name in args.middleware if name != GUARD), GUARD]
    return Parsed(args, given, secrets)


def _parsers(root: ArgumentParser, words: list[str]) -> list[ArgumentParser]:
    """The root, then the parser of each subcommand that the words name."""
    for action in root._actions:
        if isinstance(action, argparse._SubParsersAction) and words and words[0] in action.choices:
            return [root, *_parsers(action.choices[words[0]], words[1:])]
    return [root]


def _given(parser: ArgumentParser, args: Namespace) -> dict[str, Any]:
    options = {action.dest for action in parser._actions}
    return {name: value for name, value in vars(args).items() if name in options and value != parser.get_default(name)}


def _secrets(words: list[str]) -> list[str]:
    secrets, secret = [], False
    for word in words:
        if command_line.FLAG.match(word):
            name = command_line.flag_name(word)
            secret = any(flag.startswith(name) for flag in SECRET_FLAGS)  # argparse takes abbreviations
            word = word.partition("=")[2]
        if secret and word:
            secrets.append(word)
    return secrets


def _refuse(message: str) -> NoReturn:
    """The value of a mistyped flag may be a secret, so such flags are named without their values."""
    kind, _, detail = message.partition(": ")
    if kind == "unrecognized arguments":
        unknown = [word.partition("=")[0] for word in detail.split() if re.match(r"--[A-Za-z]", word)]
        if "--task" in unknown:
            raise Refusal("vLLM has replaced --task with --runner and --convert. Most models need neither.")
        if unknown:
            raise Refusal(f"vLLM has no option {', '.join(unknown)}. `vllm serve --help=all` lists those it has.")
        raise Refusal(
            "An argument belongs to no option. Name one model, first, and give each value its flag. "
            "A switch takes no value: turn it off with --no-NAME."
        )
    if kind == "ambiguous option":
        message = re.sub(r"=.* could match", " could match", message, flags=re.DOTALL)
    # pydantic ends each of its errors with the whole input, and a link.
    raise Refusal(re.sub(r" \[type=.*", "", message, flags=re.DOTALL))
