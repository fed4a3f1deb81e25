"""Whether a changed signature still fits our call, or our override still fits vLLM's call."""

from collections.abc import Iterator

from mypy.nodes import ARG_STAR, ARG_STAR2

from .symbols import Parameter
from .uses import Call

Parameters = tuple[Parameter, ...]


def named(parameters: Parameters) -> list[str]:
    return [parameter.name for parameter in parameters if not parameter.kind.is_star()]


def positional(parameters: Parameters) -> list[str]:
    return [parameter.name for parameter in parameters if parameter.kind.is_positional()]


def required(parameters: Parameters) -> list[str]:
    return [parameter.name for parameter in parameters if parameter.kind.is_required()]


def shifted(count: int, old: Parameters, new: Parameters) -> Iterator[str]:
    """The first `count` positions that now mean something else. A mere new name does not."""
    for place, (was, now) in enumerate(zip(positional(old)[:count], positional(new)), 1):
        if was != now and (was in named(new) or now in named(old)):
            yield f"argument {place} is now `{now}`, not `{was}`"


def call_faults(call: Call, old: Parameters, new: Parameters) -> Iterator[str]:
    kinds = {parameter.kind for parameter in new}
    if call.positional > len(positional(new)) and ARG_STAR not in kinds:
        yield f"we pass {call.positional} arguments by position, and it takes {len(positional(new))}"
    yield from shifted(call.positional, old, new)
    for keyword in call.keywords:
        if keyword not in named(new) and (ARG_STAR2 not in kinds or keyword in named(old)):
            yield f"we pass `{keyword}`, which it does not take"
    for name in [] if call.spreads else required(new):
        if name not in (*positional(new)[: call.positional], *call.keywords):
            yield f"it needs `{name}`, which we do not pass"


def override_faults(ours: Parameters, old: Parameters, new: Parameters) -> Iterator[str]:
    if not any(parameter.kind.is_star() for parameter in ours):
        for name in named(new):
            if name not in (*named(old), *named(ours)):
                yield f"vLLM may pass `{name}`, which our override does not take"
    for name in required(ours):
        if name in named(old) and name not in named(new):
            yield f"our override needs `{name}`, which is gone"
    yield from shifted(len(positional(ours)), old, new)


def difference(old: list[str], new: list[str]) -> str:
    """The change in words, or nothing."""
    gained = [f"`{name}`" for name in new if name not in old]
    lost = [f"`{name}`" for name in old if name not in new]
    return "; ".join(f"{verb} {', '.join(names)}" for verb, names in (("gains", gained), ("loses", lost)) if names)
