"""The engine's counters, as Prometheus metrics."""

from collections.abc import Iterator
from itertools import product

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from vllm_spyre.core.config import versions
from vllm_spyre.core.counters import BOUNDS, KINDS, Counters
from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.scheduling import features
from vllm_spyre.core.scheduling.costs import DecodeCost
from vllm_spyre.core.scheduling.features import Feature, State
from vllm_spyre.core.scheduling.limits import Limits


class CountersCollector(Collector):
    def __init__(self, counters: Counters, deployment: Deployment) -> None:
        self._counters = counters
        self._build = {"backend": deployment.backend} | versions.installed()
        self._deployment = deployment

    def collect(self) -> Iterator[Metric]:
        counters = self._counters
        info = GaugeMetricFamily("spyre_build_info", "The back end and the versions.", labels=list(self._build))
        info.add_metric(list(self._build.values()), 1)
        steps = HistogramMetricFamily("spyre_step_seconds", "Time of one call to the device.", labels=["kind"])
        host = HistogramMetricFamily("spyre_host_seconds", "Time between calls to the device, while work waits.")
        slots = CounterMetricFamily("spyre_slots", "Tokens computed, or cache slots read by decodes.", labels=["kind"])
        padding = CounterMetricFamily(
            "spyre_padding_slots", "The part of spyre_slots that is padding.", labels=["kind"]
        )
        self._fill(host, [], "host")
        for kind in KINDS:
            self._fill(steps, [kind], kind)
            slots.add_metric([kind], counters[f"{kind}.slots"])
            padding.add_metric([kind], counters[f"{kind}.padding"])
        yield from (info, steps, host, slots, padding)
        busy = sum(counters.histogram(kind).total for kind in KINDS)
        yield CounterMetricFamily("spyre_device_busy_seconds", "Its rate is the share of time that is busy.", busy)
        yield CounterMetricFamily(
            "spyre_prefill_switches", "Chunks that went ahead of a half-done prompt.", counters["switches"]
        )
        yield CounterMetricFamily("spyre_draft_tokens", "Guessed tokens that were run.", counters["drafts"])
        yield CounterMetricFamily("spyre_accepted_draft_tokens", "Those that were right.", counters["drafts.accepted"])
        cost = GaugeMetricFamily("spyre_decode_cost_seconds", "A decode step's measured cost.", labels=["part"])
        for part in DecodeCost._fields:
            cost.add_metric([part], counters[f"cost.{part}"])
        yield cost
        yield from self._features()

    def _features(self) -> Iterator[Metric]:
        states = features.states(self._deployment.settings.features(), self._counters.failed_features())
        switching = states[Feature.PREFILL_SWITCHING] == State.ON
        yield GaugeMetricFamily("spyre_prefill_switching", "1 if that is allowed.", int(switching))
        if isinstance(self._deployment.limits, Limits):
            gauge = GaugeMetricFamily("spyre_feature", "1 for the state that it is in.", labels=["feature", "state"])
            for feature, state in product(Feature, State):
                gauge.add_metric([feature, state], int(states[feature] == state))
            yield gauge

    def _fill(self, family: HistogramMetricFamily, labels: list[str], kind: str) -> None:
        counts, total = self._counters.histogram(kind)
        family.add_metric(labels, list(zip(map(floatToGoString, BOUNDS), counts)), total)
