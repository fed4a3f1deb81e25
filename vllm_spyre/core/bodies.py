"""Faults in a JSON body that vLLM would answer with a 5xx, or only after long work."""

import json
from itertools import count
from typing import Any

MOST_OBJECTS = 32768  # messages, their parts, and the nodes of tool schemas


class _TooMany(Exception):
    pass


def fault(body: bytes, most_choices: int) -> str | None:
    objects = count(1)

    def counted(value: dict[str, Any]) -> dict[str, Any]:
        if next(objects) > MOST_OBJECTS:
            raise _TooMany
        return value

    try:
        parsed = json.loads(body, object_hook=counted)
        json.dumps(parsed, ensure_ascii=False).encode()
    except _TooMany:
        return f"The body has more than {MOST_OBJECTS} JSON objects. Send fewer messages or tools."
    except UnicodeEncodeError:
        return "The body has half of a surrogate pair, which is not text."
    except (ValueError, RecursionError):
        return None  # it is not JSON, and the route says so if it wants JSON
    choices = parsed.get("n") if isinstance(parsed, dict) else None
    if isinstance(choices, int | float) and choices > most_choices:
        return f"n must be at most {most_choices} (VLLM_MAX_N_SEQUENCES)."
    return None
