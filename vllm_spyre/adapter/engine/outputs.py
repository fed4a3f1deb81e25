"""A worker's answer to a step."""

from dataclasses import dataclass, field

from vllm.outputs import RequestError
from vllm.v1.outputs import ModelRunnerOutput


@dataclass
class StepOutput(ModelRunnerOutput):
    failures: dict[str, RequestError] = field(default_factory=dict)  # requests that end in an error, alone
    slots: int = 0  # that the step paid for, padding included


def rejection(message: str) -> RequestError:
    """The request's own fault: HTTP 400."""
    return RequestError(code="validation_error", message=message)


def failure(message: str) -> RequestError:
    """HTTP 500."""
    return RequestError(code="generation_error", message=message)
