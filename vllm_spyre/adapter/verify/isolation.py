"""Run a stage in a process of its own, so that its crash, hang or memory cannot take the report with it."""

import logging
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from traceback import format_tb
from typing import Any, TypeVar

from vllm import envs

from vllm_spyre.core import signals
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.startup import report

logger = logging.getLogger("vllm.spyre")

Item = TypeVar("Item")


class Ended(Exception):
    """The stage did not come to its end. The text says why."""


class TimedOut(Ended):
    pass


def isolated(stage: Callable[[], Iterator[Item]], seconds: float) -> Iterator[Item]:
    """The stage's items, each of which may take `seconds`."""
    context: Any = multiprocessing.get_context(envs.VLLM_WORKER_MULTIPROC_METHOD)
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_run, args=(stage, sender), name=signals.OWN_PROCESS)
    child.start()
    sender.close()
    try:
        while True:
            if not receiver.poll(seconds):
                raise TimedOut(f"it gave no result for {seconds} s")
            item = receiver.recv()
            if item is None:
                return
            if isinstance(item, Ended):
                raise item
            yield item
    except EOFError:
        child.join()
        raise Ended(f"its process {_ending(child.exitcode or 0)}") from None
    finally:
        child.kill()  # its ranks die with it
        child.join()


def _run(stage: Callable[[], Iterator[Item]], sender: Connection) -> None:
    signals.die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.dup2(sys.stderr.fileno(), 1)  # a card's runtime writes from C, and standard output is the report's alone
    try:
        for item in stage():
            sender.send(item)
    except Exception as error:
        if not isinstance(error, Refusal):  # the frames alone: its text may hold a secret, which the report hides
            logger.error("%s came from here:\n%s", type(error).__name__, "".join(format_tb(error.__traceback__)))
        sender.send(Ended(report.cause(error)))
    else:
        sender.send(None)


def _ending(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed, most likely for lack of memory"
    return f"ended with {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
