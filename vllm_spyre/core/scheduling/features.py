"""The ways of using a device that IBM's own driver never does, so that a card may not take them."""

from enum import StrEnum


class Feature(StrEnum):
    """Each has a plain alternative, and a setting of the same name that turns it off."""

    PREFILL_SWITCHING = "prefill_switching"  # else a prompt is finished before the next begins
    PREEMPTION = "preemption"  # else admission reserves blocks for `max_tokens`, and no prefill reads a reply's blocks
    SPECULATION = "speculation"  # else a decode step has one row for each request
    PROMPT_LOGPROBS = "prompt_logprobs"  # else they are refused

    @property
    def setting(self) -> str:
        return f"VLLM_SPYRE_{self.name}"


class State(StrEnum):
    ON = "on"
    OFF_BY_SETTING = "off_by_setting"
    OFF_BY_SELF_TEST = "off_by_self_test"


def states(wanted: frozenset[Feature], failed: frozenset[Feature]) -> dict[Feature, State]:
    off = dict.fromkeys(Feature, State.OFF_BY_SETTING)
    return off | dict.fromkeys(wanted, State.ON) | dict.fromkeys(failed, State.OFF_BY_SELF_TEST)
