"""Run a step's texts in lanes: each thread takes its own texts through the whole model.

Threads that share each operation wait for each other after it, and all stand still while the API server has the
processor of one. Lanes meet only at the step's end.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import torch

from vllm_spyre.core.scheduling import packing
from vllm_spyre.device.models.encoder import Text

Model = Callable[[Sequence[Text]], Sequence[torch.Tensor]]  # a result for each text


class Lanes:
    def __init__(self, threads: int) -> None:
        # Under OMP_PROC_BIND this thread has one processor, and so would those that it starts.
        is_bound = hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) < threads
        self._count = 1 if is_bound else threads
        self._pool = ThreadPoolExecutor(self._count, "lane", _work_alone)

    def run(self, model: Model, texts: Sequence[Text]) -> list[torch.Tensor]:
        lanes = packing.lanes([len(text.tokens) for text in texts], self._count)
        if len(lanes) == 1:
            return list(model(texts))
        results = self._pool.map(model, [[texts[index] for index in lane] for lane in lanes])
        by_index = dict(zip(chain(*lanes), chain(*results)))
        return [by_index[index] for index in range(len(texts))]


def _work_alone() -> None:
    torch.get_num_threads()  # a thread's first call sets its count from the process's, so that must come first
    torch.set_num_threads(1)
