"""How our processes end when there is nothing to drain."""

import fcntl
import multiprocessing
import os
import signal
from types import FrameType

import psutil

# The names that vLLM gives its processes. An engine may also run in a process of the user's, which is not ours to end.
VLLM_PROCESSES = ("EngineCore", "VllmWorker")
OWN_PROCESS = "SpyreStage"  # the name of those that we start
CLEAN_UP_S = 5


def exit_quietly_on_signals() -> None:
    """For start-up. Once the port answers, vLLM's own handlers replace these, and drain."""
    # Python's resource tracker removes the shared memory of processes that we kill, and would call that a leak.
    filters = [os.environ.get("PYTHONWARNINGS"), "ignore:resource_tracker"]
    os.environ["PYTHONWARNINGS"] = ",".join(filter(None, filters))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, _exit_now)


def _exit_now(number: int, _frame: FrameType | None) -> None:
    """An exception would unwind through imports and vLLM's handshakes, and a compile would not notice it."""
    descendants = psutil.Process().children(recursive=True)
    for engine in multiprocessing.active_children():
        engine.kill()  # its ranks die with it
    # In a container our exit ends the tracker too, and the pod's /dev/shm outlives the container.
    psutil.wait_procs(descendants, timeout=CLEAN_UP_S)
    os.write(2, f"vllm-spyre: Stopped by {signal.Signals(number).name} during start-up.\n".encode())
    os._exit(0)


def die_with_parent() -> None:
    """Have the kernel kill this engine or rank when its parent ends. An orphan would keep the card.

    The parent holds the other end of a pipe. A thread that watched it could not run in a frozen process, and
    PR_SET_PDEATHSIG fires as soon as the thread that made an `LLM` ends.
    """
    parent = multiprocessing.parent_process()
    if parent is None or not multiprocessing.current_process().name.startswith((*VLLM_PROCESSES, OWN_PROCESS)):
        return
    fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)
    if not parent.is_alive():
        signal.raise_signal(signal.SIGKILL)
