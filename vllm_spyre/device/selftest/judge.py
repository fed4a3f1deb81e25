"""Run the probes, and decide which ways of ours this device may take."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import torch

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.scheduling.costs import Timing
from vllm_spyre.core.scheduling.features import Feature
from vllm_spyre.device.selftest.driver import CallFailed, Driver, NotFinite, Place
from vllm_spyre.device.selftest.probes import Probes

logger = logging.getLogger("vllm.spyre")

# The least tolerance, as a difference of logprobs. Noise grows with a model's logits, so the floor does too.
FLOOR = 0.1
FLOOR_SHARE = 0.05  # of the distance between unrelated positions. fp16's noise is 0.01 to 0.02 of that
SPREADS = 3  # the tolerance, in spreads of the plain way. A sound way has come to 2.2, and a defect in FP8 to 3.6
SKIP = "VLLM_SPYRE_SELF_TEST"


class Verdict(NamedTuple):
    passed: bool
    reason: str


@dataclass(frozen=True)
class Outcome:
    plain: Verdict
    verdicts: dict[Feature, Verdict]  # of the features that the operator left on
    timings: list[Timing] = field(default_factory=list)

    @property
    def failed(self) -> frozenset[Feature]:
        return frozenset(feature for feature, verdict in self.verdicts.items() if not verdict.passed)

    def warning(self) -> str | None:
        off = [feature for feature in Feature if feature in self.failed]
        if not self.plain.passed:
            return (
                f"The self-test proves nothing, since in the plain way {self.plain.reason}. Replies may be wrong. "
                f"It turned off {', '.join(off) or 'nothing more'}. Run `vllm-spyre verify`."
            )
        if not off:
            return None
        causes = "; ".join(f"{feature}, since {self.verdicts[feature].reason}" for feature in off)
        return f"The self-test turned off {causes}. The server goes on without. Please report `vllm-spyre verify`."


def run(driver: Driver, features: frozenset[Feature]) -> Outcome:
    """Each rank makes the same calls, and comes to the same outcome."""
    probes = Probes(driver.limits, driver.vocabulary)
    _announce("the plain way", SKIP)
    try:
        timings = [step.timing(driver.limits) for step in probes.plain(driver)]
    except NotFinite:
        raise Refusal(
            "The self-test's logits are not finite. The weights are damaged, the model overflows the device's 16 bits, "
            f"or the device is faulty. {SKIP}=0 skips the test."
        ) from None
    except CallFailed as fault:
        return _unproven(features, str(fault), [])

    standard = _Standard(driver)
    if standard.tolerance > max(FLOOR, standard.unrelated):  # the logits of any other position would pass
        return _unproven(features, f"one position's logprobs differ by {standard.spread:.2f}", timings)
    ours, verdicts = probes.ours(), {}
    for feature in (feature for feature in Feature if feature in features):
        if feature in ours:
            verdicts[feature] = _probe(feature, ours[feature], driver, standard, probes)
        else:
            verdicts[feature] = Verdict(True, "it cannot arise within these limits")
    plain = f"one position's logprobs differ by {standard.spread:.3f}, so the tolerance is {standard.tolerance:.2f}"
    return Outcome(Verdict(True, plain), verdicts, timings)


class _Standard:
    """The logits of the plain way, and how far it is from itself."""

    def __init__(self, driver: Driver) -> None:
        self._first: dict[Place, torch.Tensor] = dict(reversed(driver.logits))
        self.spread = self.distance(driver)
        others = [_distance(*pair) for pair in pairwise(self._first.values())]
        (self.unrelated,) = driver.poll.largest(median(others or [0.0]))
        self.tolerance = max(FLOOR, FLOOR_SHARE * self.unrelated, SPREADS * self.spread)

    def distance(self, driver: Driver) -> float:
        """Of the driver's logits from the standard, at the worst position on the worst rank."""
        distances = [_distance(row, self._first[place]) for place, row in driver.logits if place in self._first]
        return driver.poll.largest(max(distances))[0]


def _distance(logits: torch.Tensor, other: torch.Tensor) -> float:
    return float((logits.log_softmax(-1) - other.log_softmax(-1)).abs().max())


def _probe(
    feature: Feature, probe: Callable[[Driver], None], driver: Driver, standard: _Standard, probes: Probes
) -> Verdict:
    _announce(feature, feature.setting)
    driver.release()
    driver.logits.clear()
    try:
        probe(driver)
    except CallFailed as fault:
        try:
            driver.scrub(probes.short)
        except CallFailed as again:
            raise Refusal(
                f"The self-test's probe of {feature} left the device unusable: {again}. Set {feature.setting}=0."
            ) from None
        return Verdict(False, str(fault))
    distance = standard.distance(driver)
    reason = f"its logprobs are {distance:.3f} from the plain way's, with a tolerance of {standard.tolerance:.2f}"
    return Verdict(distance <= standard.tolerance, reason)


def _unproven(features: frozenset[Feature], reason: str, timings: list[Timing]) -> Outcome:
    verdicts = dict.fromkeys(features, Verdict(False, "the plain way gave nothing to hold it to"))
    return Outcome(Verdict(False, reason), verdicts, timings)


def _announce(way: str, setting: str) -> None:
    logger.info("Self-test: probing %s. If the start hangs or ends here, set %s=0.", way, setting)
