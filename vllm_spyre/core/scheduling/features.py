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
