"""What `vllm-spyre verify` found, as one report that can be attached to a bug."""

import json
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from vllm_spyre.core.config import versions
from vllm_spyre.core.scheduling import costs
from vllm_spyre.core.scheduling.costs import DecodeCost, Timing
from vllm_spyre.core.scheduling.limits import Limits, PoolLimits
from vllm_spyre.core.startup import report
from vllm_spyre.core.startup.report import Finding

PROOFS = ("self-test", "answers", "verify")  # the topics in which an unknown keeps the report from passing
VERDICTS = {  # -> the exit status, and the report's last line
    "passed": (0, "PASSED: every answer agrees with transformers."),
    "failed": (1, "FAILED: see the lines that begin with `fail`."),
    "incomplete": (
        3,
        "INCOMPLETE: nothing was wrong, but not all was checked. See the lines that begin with `unknown`.",
    ),
}


class Step(NamedTuple):
    """One timed call to the device."""

    kind: str  # prefill, decode or pool
    rows: int
    width: int  # slots of each row
    seconds: float

    def timing(self, limits: Limits) -> Timing:
        return Timing(self.rows, max(self.rows, limits.min_rows) * self.width, self.seconds)


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    limits: Limits | PoolLimits | None = None
    simulation: str | None = None  # what stood in for the device
    secrets: list[str] = field(default_factory=list)  # of the arguments

    @property
    def verdict(self) -> str:
        if report.failed(self.findings):
            return "failed"
        proofs = [finding for finding in self.findings if finding.topic in PROOFS]
        compared = any(finding.topic == "answers" for finding in proofs)
        return "passed" if compared and all(finding.status != "unknown" for finding in proofs) else "incomplete"

    @property
    def exit_status(self) -> int:
        return VERDICTS[self.verdict][0]

    def as_json(self) -> str:
        cost = self._decode_cost()
        whole = {
            "ok": self.verdict == "passed",
            "verdict": self.verdict,
            "simulated": self.simulation is not None,
            "versions": versions.installed(),
            "limits": asdict(self.limits) if self.limits else None,
            "findings": [asdict(finding) for finding in self._printable()],
            "steps": [step._asdict() for step in self.steps],
            "decode_seconds": cost._asdict() if cost else None,
        }
        return json.dumps(whole, indent=2)

    def as_text(self) -> str:
        parts = [report.render(self._printable(), self.limits, as_json=False)]
        if self.steps:
            rows = (f"{step.kind:8}{step.rows:5}{step.width:8}{1e3 * step.seconds:10.1f}" for step in self.steps)
            parts.append("\n".join([f"{'step':8}{'rows':>5}{'width':>8}{'ms':>10}", *rows]))
        if cost := self._decode_cost():
            parts.append(
                f"A decode step takes {1e3 * cost.fixed:.1f} ms, plus {1e3 * cost.per_row:.2f} ms for each row "
                f"and {1e6 * cost.per_slot:.2f} ms for each 1,000 slots."
            )
        last = VERDICTS[self.verdict][1]
        if self._only_probes_failed():
            last += " The answers are right with those features off, which is how a server will run."
        parts.append(last + (" The device was SIMULATED." if self.simulation else ""))
        return "\n\n".join(parts)

    def _only_probes_failed(self) -> bool:
        failed = {finding.topic for finding in self.findings if finding.status == "fail"}
        answers = {finding.status for finding in self.findings if finding.topic == "answers"}
        return failed == {"self-test"} and answers == {"ok"}

    def _printable(self) -> list[Finding]:
        findings = self.findings
        if self.simulation:
            warning = f"SIMULATED, by {self.simulation}. No result or time in this report is a real card's."
            findings = [Finding("device", "note", warning), *findings]
        return report.printable(findings, self.secrets)

    def _decode_cost(self) -> DecodeCost | None:
        limits = self.limits
        if not isinstance(limits, Limits):
            return None
        timings = [step.timing(limits) for step in self.steps if step.kind == "decode"]
        return costs.fit(timings) if timings else None
