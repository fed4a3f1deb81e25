"""Less than the whole machine: a busy neighbour, or a cgroup's limit."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PERIOD_US = 100_000  # Kubernetes' and podman's default


@contextmanager
def busy_neighbour() -> Iterator[None]:
    # A session of its own, as the server has: Linux may share the processors out by session.
    with subprocess.Popen([sys.executable, "-c", "while True: pass"], start_new_session=True) as neighbour:
        try:
            yield
        finally:
            neighbour.kill()


@contextmanager
def cgroup(controller: str, version_1: tuple[str, str], version_2: tuple[str, str]) -> Iterator[Path]:
    """A group inside this process's own. Its limit is given for each version of cgroups, as a file and a value."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    groups = {name: path for _, names, path in lines for name in names.split(",")}
    root, (file, value) = (controller, version_1) if controller in groups else ("", version_2)
    group = Path("/sys/fs/cgroup", root, groups[root].lstrip("/"), f"vllm-spyre-{os.getpid()}")
    group.mkdir()
    try:
        (group / file).write_text(value)
        yield group
    finally:
        while (group / "cgroup.procs").read_text():  # killed processes take a moment to leave
            time.sleep(0.1)
        group.rmdir()


@contextmanager
def inside(group: Path) -> Iterator[None]:
    """The processes that start meanwhile stay in the group."""
    (group / "cgroup.procs").write_text(str(os.getpid()))
    try:
        yield
    finally:
        (group.parent / "cgroup.procs").write_text(str(os.getpid()))


@contextmanager
def quota(share: float) -> Iterator[None]:
    """A share of the machine's processors. The client is held to it too."""
    limit = str(round(share * len(os.sched_getaffinity(0)) * PERIOD_US))
    with cgroup("cpu", ("cpu.cfs_quota_us", limit), ("cpu.max", f"{limit} {PERIOD_US}")) as group, inside(group):
        yield
