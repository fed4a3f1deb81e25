"""One process for each rank: threads, the process group, taking turns, and agreeing."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist

from vllm_spyre.core.config.settings import Settings
from vllm_spyre.core.deployment import Deployment

logger = logging.getLogger("vllm.spyre")

THREAD_VARIABLES = ("OMP_NUM_THREADS", "DT_PARALLEL_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def use_threads(settings: Settings, count: int) -> None:
    if settings.update_thread_config:
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(count)))
        torch.set_num_threads(count)


def join(deployment: Deployment, rank: int, rendezvous: str) -> None:
    if sys.byteorder == "big":
        torch.serialization.set_default_load_endianness(torch.serialization.LoadEndianness.LITTLE)
    if deployment.ranks == 1:
        return

    # All ranks share a host. Left alone, gloo listens on the address of the host's name.
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    timeout = timedelta(minutes=deployment.settings.gloo_timeout_minutes)
    dist.init_process_group("gloo", rendezvous, timeout, deployment.ranks, rank)
    torch._C._distributed_c10d._register_process_group("default", dist.group.WORLD)  # type: ignore[arg-type]
    dist.all_reduce(torch.zeros(1))
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(deployment.ranks))


@contextmanager
def turn(at_once: int) -> Iterator[None]:
    """Let `at_once` ranks into the block at a time, to save the host's memory. Zero lets all in."""
    if not at_once or not dist.is_initialized():
        yield
        return
    mine, turns = dist.get_rank() // at_once, -(-dist.get_world_size() // at_once)
    for _ in range(mine):
        dist.barrier()
    yield
    for _ in range(turns - mine):
        dist.barrier()


class Poll:
    """Brings the ranks to one answer. It has a group of its own, since a rank may be stuck in the model's."""

    def __init__(self, seconds: int) -> None:
        self._seconds = seconds
        self._group = dist.new_group(timeout=timedelta(seconds=seconds)) if dist.is_initialized() else None

    def largest(self, *values: float) -> list[float]:
        """Of each value, over the ranks."""
        answers = torch.tensor(values, dtype=torch.float64)
        if self._group is not None:
            try:
                dist.all_reduce(answers, dist.ReduceOp.MAX, self._group)
            except RuntimeError:
                logger.error("Another rank has ended, or has not come back from a call within %d s.", self._seconds)
                raise SystemExit(1) from None  # vLLM would go on waiting for that rank's reply
        return answers.tolist()
