"""What start-up found, in the forms in which it is shown: one line for each finding, and no secret."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from types import TracebackType
from typing import Literal

from pydantic import ValidationError

from vllm_spyre.core.config.settings import SWITCHES
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.scheduling.limits import Limits, PoolLimits

logger = logging.getLogger("vllm.spyre")

Status = Literal["ok", "note", "unknown", "fail"]

SECRET_VARIABLE = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASSWORD)$")
URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+(?=@)")


@dataclass(frozen=True)
class Finding:
    topic: str
    status: Status
    text: str


@contextmanager
def catching(findings: list[Finding], topic: str, subject: str = "") -> Iterator[None]:
    """Add a fault in the block to the findings. vLLM and its libraries raise every kind of exception for bad input."""
    try:
        yield
    except Refusal as refusal:
        findings.append(Finding(topic, "fail", str(refusal)))
    except Exception as error:
        logger.debug("The fault under %r came from here.", topic, exc_info=True)
        findings.append(Finding(topic, "fail", f"{subject}: {cause(error)}" if subject else cause(error)))


def cause(error: BaseException) -> str:
    if isinstance(error, ValidationError):  # its own text quotes the whole input
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or error.title
        return f"{place}: {fault['msg'].removeprefix('Value error, ')}"
    if isinstance(error, KeyError) and error.args:  # its own text is in quotes
        return str(error.args[0])
    text = str(error) or type(error).__name__
    if error.__cause__ and str(error.__cause__) not in text:
        return f"{text} ({cause(error.__cause__)})"
    return text


def failed(findings: Iterable[Finding]) -> bool:
    return any(finding.status == "fail" for finding in findings)


def refuse_failures(findings: Iterable[Finding], secrets: Iterable[str] = ()) -> None:
    failures = [finding for finding in printable(findings, secrets) if finding.status == "fail"]
    if failures:
        raise Refusal("\n".join(f"{failure.topic}: {failure.text}" for failure in failures))


def printable(findings: Iterable[Finding], secrets: Iterable[str] = ()) -> list[Finding]:
    """`secrets` are those of the arguments. The environment's are known here."""
    variables = (value for name, value in os.environ.items() if SECRET_VARIABLE.search(name))
    hidden = {*secrets, *(value for value in variables if value.lower() not in SWITCHES)}
    return [Finding(finding.topic, finding.status, _line(finding.text, hidden)) for finding in findings]


def _line(text: str, secrets: set[str]) -> str:
    for secret in sorted(filter(None, map(str.strip, secrets)), key=len, reverse=True):
        text = re.sub(rf"(?<![\w-]){re.escape(secret)}(?![\w-])", "***", text)
    return " ".join(URL_CREDENTIALS.sub("***", text).split())


def render(findings: list[Finding], limits: Limits | PoolLimits | None, as_json: bool) -> str:
    """What `check` prints."""
    if not as_json:
        return "\n".join(f"{finding.status:8}{finding.topic:10}{finding.text}" for finding in findings)
    report = {
        "ok": not failed(findings),
        "limits": asdict(limits) if limits else None,
        "findings": [asdict(finding) for finding in findings],
    }
    return json.dumps(report, indent=2)


@cache
def print_refusals_plainly() -> None:
    """A refusal that ends a command gets no traceback to bury it. Python's exit status for it is 1."""
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if not isinstance(error, Refusal):
            previous(kind, error, traceback)
            return
        for line in str(error).splitlines():
            print(f"vllm-spyre: {line}", file=sys.stderr)

    sys.excepthook = hook
