"""The board's counters, as Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from vllm_spyre.core import versions
from vllm_spyre.core.board import BOUNDS, KINDS, Board
from vllm_spyre.core.deployment import Deployment


class BoardCollector(Collector):
    def __init__(self, board: Board, deployment: Deployment) -> None:
        self._board = board
        self._build = {"backend": deployment.backend} | versions.installed()
        self._switching = deployment.settings.prefill_switching

    def collect(self) -> Iterator[Metric]:
        board = self._board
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
            slots.add_metric([kind], board[f"{kind}.slots"])
            padding.add_metric([kind], board[f"{kind}.padding"])
        yield from (info, steps, host, slots, padding)
        busy = sum(board.histogram(kind).total for kind in KINDS)
        yield CounterMetricFamily("spyre_device_busy_seconds", "Its rate is the share of time that is busy.", busy)
        yield CounterMetricFamily(
            "spyre_prefill_switches", "Chunks that went ahead of a half-done prompt.", board["switches"]
        )
        yield GaugeMetricFamily("spyre_prefill_switching", "1 if that is allowed.", int(self._switching))

    def _fill(self, family: HistogramMetricFamily, labels: list[str], kind: str) -> None:
        counts, total = self._board.histogram(kind)
        family.add_metric(labels, list(zip(map(floatToGoString, BOUNDS), counts)), total)
