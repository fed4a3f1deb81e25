"""Arguments and `--config` files as people write them, turned into those that a parser takes."""

import json
import re
from collections.abc import Collection, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from vllm_spyre.core.errors import Refusal

FLAG = re.compile(r"\s*--?[A-Za-z][\w.+-]*(?=[\s=]|$)")
WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\S)+""")  # spaces between quotes do not end one


def split(arguments: Sequence[str], flags: Collection[str]) -> list[str]:
    """A list in YAML passes `-tp 1` as one argument, where a shell would pass two."""
    return [word for argument in arguments for option in _options(argument, flags) for word in _words(option)]


def _options(argument: str, flags: Collection[str]) -> list[str]:
    """Cut an argument that starts with a flag before each further flag that is known."""
    if not FLAG.match(argument):
        return [argument]
    later_words = list(WORD.finditer(argument))[1:]
    starts = [0, *(word.start() for word in later_words if flag_name(word[0]) in flags)]
    options = [argument[start:end].strip() for start, end in pairwise(starts)]
    return [*options, argument[starts[-1] :].lstrip()]


def _words(option: str) -> list[str]:
    """A flag and its value, which stays whole."""
    match = FLAG.match(option)
    if not match:
        return [option]
    flag, rest = match[0], option[match.end() :]
    if rest.startswith("="):
        # vLLM reads no file for `--config=FILE`, and does not say so.
        return [flag, rest[1:]] if flag == "--config" else [option]
    value = rest.strip()
    quoted = re.fullmatch(r"""'([^']*)'|"([^"]*)\"""", value)
    if quoted:
        return [flag, value[1:-1]]
    return [flag, value] if value else [flag]


def flag_name(word: str) -> str:
    """`--pooler-config` for `--pooler_config.task=embed`."""
    return re.split(r"[=.]", word)[0].replace("_", "-")


def read_config(path: str, flags: Collection[str]) -> list[str]:
    """The arguments that a `--config` file stands for."""
    try:
        options = yaml.safe_load(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise Refusal(f"--config {path} cannot be read: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:  # its text quotes the line, which may hold a key
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Refusal(f"--config {path} is not valid YAML: see line {line}.") from None
    except yaml.YAMLError:
        raise Refusal(f"--config {path} is not text. Save it as UTF-8.") from None
    if options is None:
        return []
    if not isinstance(options, dict):
        raise Refusal(f"--config {path} must hold lines of the form `option: value`.")
    return [word for key, value in options.items() for word in _entry(str(key), value, flags)]


def _entry(key: str, value: Any, flags: Collection[str]) -> list[str]:
    flag = "--" + key.lstrip("-")
    if flag == "--config":
        raise Refusal("A --config file cannot name another one.")
    if value is True:
        return [flag]
    if value is False:
        negation = "--no-" + flag_name(flag)[2:]
        if negation in flags:
            return [negation]
        if "." in flag:
            return [flag, "false"]
        return [] if flag_name(flag) in flags else [flag]  # the parser names an unknown one
    if isinstance(value, dict):
        return [flag, json.dumps(value, default=str)]
    if not isinstance(value, list):
        return [flag, str(value)]
    if flag == "--middleware":  # it takes one at a time
        return [word for item in value for word in (flag, str(item))]
    if flag_name(flag) in ("--allowed-origins", "--allowed-methods", "--allowed-headers") and not _holds_json(value):
        return [flag, json.dumps(value, default=str)]
    return [flag, *map(str, value)] if value else []


def _holds_json(items: list[Any]) -> bool:
    return len(items) == 1 and str(items[0]).startswith("[")
