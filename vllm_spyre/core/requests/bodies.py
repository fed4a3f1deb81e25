"""Bound a request's JSON body: its values while it arrives, then what it asks for once it is parsed."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

MAX_VALUES = 1_200_000  # 2,048 inputs of 512 token ids are a little over a million
MAX_STRINGS = 200_000  # keys included
MAX_CONTAINERS = 16_384  # messages, their parts, and the nodes of tool schemas
MAX_DIGITS = 8_000_000  # a long integer takes quadratic time to parse
MAX_DEPTH = 128
MAX_INPUT_ITEMS = 2048  # of the Responses API, which tries each as every one of its many kinds
MAX_OPTIONS = 2**22  # values and characters, times the sequences that each get a copy

# The fields whose entries are each a sequence. Every sequence gets a copy of all the other fields.
PROMPT_FIELDS = frozenset(
    {"prompt", "messages", "input", "inputs", "texts", "images", "documents", "items", "questions", "queries"}
    | {"text_1", "text_2", "data_1", "data_2"}
)
_MEDIA_FIELDS = frozenset({"image_url", "images", "source"})
_NOT_DIGITS = bytes(set(range(256)) - set(b"0123456789"))


class BadRequest(ValueError):
    """The request can never be served. The text gives the cause."""


class Scan:
    """Counts what a parser would build, one chunk at a time, so that only a cheap body is parsed."""

    def __init__(self) -> None:
        self._values = self._quotes = self._containers = self._digits = 0
        self._escape = b""  # a backslash that ended the last chunk

    def feed(self, chunk: bytes) -> None:
        if b"\0" in chunk:  # Python would also parse UTF-16, whose quotes this scan cannot follow
            raise BadRequest("The body is not JSON in UTF-8.")
        plain = (self._escape + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if plain.endswith(b"\\") else b""
        pieces = plain.split(b'"')
        outside_strings = b"".join(pieces[self._quotes % 2 :: 2])
        self._quotes += len(pieces) - 1
        self._values += outside_strings.count(b",")
        self._containers += outside_strings.count(b"{") + outside_strings.count(b"[")
        self._digits += len(outside_strings.translate(None, _NOT_DIGITS))
        for name, found, limit in (
            ("JSON objects and arrays", self._containers, MAX_CONTAINERS),
            ("JSON strings", self._quotes // 2, MAX_STRINGS),
            ("JSON values", self._values, MAX_VALUES),
            ("digits in numbers", self._digits, MAX_DIGITS),
        ):
            if found > limit:
                raise BadRequest(f"The body has more than {limit} {name}.")


@dataclass
class Size:
    values: int = 0
    text: int = 0  # in bytes of UTF-8
    memory: int = 0  # of the strings: one emoji makes Python hold each character of its string in four bytes


def measure(parsed: Any, without: frozenset[str] = frozenset()) -> Size:
    size, level = Size(), [parsed]
    for _ in range(MAX_DEPTH):
        size.values += len(level)
        below: list[Any] = []
        for value in level:
            if isinstance(value, str):
                size.text += _utf8_length(value)
                size.memory += sys.getsizeof(value)
            elif isinstance(value, dict):
                below += value
                below += (entry for key, entry in value.items() if key not in without)
            elif isinstance(value, list) and {str, dict, list}.isdisjoint(map(type, value)):
                size.values += len(value)  # such as token ids, which are too many to visit
            elif isinstance(value, list):
                below += value
        if not below:
            return size
        level = below
    raise BadRequest(f"The body nests more than {MAX_DEPTH} levels deep.")


def _utf8_length(text: str) -> int:
    try:
        return len(text) if text.isascii() else len(text.encode())
    except UnicodeEncodeError:
        raise BadRequest("The body has half of a surrogate pair, which is not text.") from None


def conversation_text(body: dict[str, Any]) -> int:
    """In bytes. A plain prompt is no conversation, and an image is no text."""
    return measure(body, without=_MEDIA_FIELDS | {"prompt"}).text


def choices(body: dict[str, Any]) -> int:
    """`n`, which the routes also take as a string or a float. They refuse what is not a number."""
    nested = body.get("sampling_params")
    options = nested if isinstance(nested, dict) else body
    with suppress(TypeError, ValueError, OverflowError):
        return max(int(float(options.get("n", 1))), 1)
    return 1


def prompts(body: dict[str, Any]) -> int:
    return max(sum(_prompt_counts(body)), 1)


def _prompt_counts(body: dict[str, Any]) -> Iterator[int]:
    # A conversation's documents and images are part of its one prompt.
    names = ["messages"] if "messages" in body else PROMPT_FIELDS & body.keys()
    for name in names:
        field = body[name]
        if name == "questions" and isinstance(field, dict):
            yield len(field)
        elif isinstance(field, list) and field:
            token_ids = isinstance(field[0], int)
            conversation = isinstance(field[0], dict) and name in ("messages", "input")
            yield 1 if token_ids or conversation else len(field)
        elif field:
            yield 1
    if "query" in body and "documents" in body:
        yield 1  # an embedder ranks by embedding the query too


def check_fields(body: dict[str, Any], path: str, sequences: int) -> None:
    name, limit = ("input", MAX_INPUT_ITEMS) if path.startswith("/v1/responses") else ("messages", MAX_CONTAINERS)
    if isinstance(body.get(name), list) and len(body[name]) > limit:
        raise BadRequest(f"{name} may have {limit} items.")
    sizes = {name: measure(value) for name, value in body.items() if name not in PROMPT_FIELDS}
    costs = {name: (size.values + size.text) * sequences for name, size in sizes.items()}
    if body.get("echo") and choices(body) > 1:
        costs["echo"] = measure(body.get("prompt")).text * choices(body)
    if sum(costs.values()) > MAX_OPTIONS:
        largest = max(costs, key=costs.__getitem__)
        raise BadRequest(
            f"{largest[:100]} is too large: the options may have {MAX_OPTIONS} values and characters, "
            f"counted once for each of the request's {sequences} sequences."
        )
