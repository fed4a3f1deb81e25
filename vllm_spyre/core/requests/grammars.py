"""Tell the structured outputs that XGrammar handles quickly from those that can hold it up.

XGrammar has no limits of its own. For `(.?){1000}` it takes seconds over one token's mask, inside the engine's step.
"""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

MAX_CHARS = 2**17  # of any schema, regex, grammar, list of choices or structural tag
PLAIN_CHARS = 1024  # of a regex or grammar; each wildcard takes a pass over the vocabulary to compile
PLAIN_BRANCHES = 32  # a mask takes a pass over the vocabulary for each branch that is open
PLAIN_WIDTH = 256  # properties of one object; compiling takes its square, so many narrow objects are cheaper
PLAIN_PROPERTIES = 32  # beside minProperties or maxProperties, which take a rule for each property and count
_PATTERN_KEYS = ("pattern", "grammar", "whitespace_pattern")
_GROUP_REPEAT = re.compile(r"\)\s*\{\s*(\d{0,9})[\s,]*(\d{0,9})")


def intricate_pattern(pattern: str) -> bool:
    """For a regex or grammar. Its branches are overestimated, as if each repeated group held them all."""
    if len(pattern) > PLAIN_CHARS:
        return True
    branches = sum(map(pattern.count, "?*+{|"))
    repeats = (max(int(low or 1), int(high or 1), 1) for low, high in _GROUP_REPEAT.findall(pattern))
    return branches * math.prod(repeats) > PLAIN_BRANCHES


def intricate_schema(schema: Any) -> bool:
    """For a JSON schema or a structural tag, parsed or not. Others report one that is malformed."""
    if isinstance(schema, str):
        with suppress(ValueError, RecursionError):
            schema = json.loads(schema)
    squares = 0
    for node in _objects(schema):
        patterns = [node.get(key) for key in _PATTERN_KEYS] + _keys(node.get("patternProperties"))
        if any(isinstance(pattern, str) and intricate_pattern(pattern) for pattern in patterns):
            return True
        width = len(_keys(node.get("properties")))
        squares += width**2
        counted = "minProperties" in node or "maxProperties" in node
        if counted and width > PLAIN_PROPERTIES:
            return True
    return squares > PLAIN_WIDTH**2


def _keys(value: Any) -> list[Any]:
    return list(value) if isinstance(value, dict) else []


def _objects(root: Any) -> Iterator[dict[str, Any]]:
    pending = [root]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            yield value
            pending += value.values()
        elif isinstance(value, list):
            pending += value
