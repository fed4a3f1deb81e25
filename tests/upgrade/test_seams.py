"""One miniature upgrade holds every kind of change. Each line of the plugin says what must be found there."""

import re

import pytest

from tools.upgrade.check import seams
from tools.upgrade.findings import Level, Place

OLD = {
    "__init__.py": "",
    "tools.py": """
def moved(a): ...
def deleted(): ...
def swapped(first, second): ...
def relaxed(a): ...
def for_shim(): ...
""",
    "records.py": """
from dataclasses import dataclass
import msgspec
@dataclass
class Output:
    ids: list[str]
    index: dict[str, int]
@dataclass
class Batch:
    rows: int
class Params(msgspec.Struct):
    seed: int = 0
class Request:
    def __init__(self) -> None:
        self.hold = 0
        self.lever = 0
        self.count: int = 0
        self.limit = 0
        self.size = 0
""",
    "core.py": """
from abc import ABC
from vllm.records import Request
class Scheduler(ABC):
    def __init__(self, log_stats: bool) -> None:
        self.running: list[Request] = []
        self.seats = 1
    def schedule(self): return self.clip(), self.orphan(), self.running[0].lever
    def clip(self): ...
    def orphan(self): ...
    def bridged(self): ...
    def expired(self): ...
    def update(self, output): ...
    def finish(self, ids): ...
class WorkerBase: ...
""",
    "v1/executor/abstract.py": 'rpc.collective_rpc("tasks"), rpc.collective_rpc(\n    "memory"\n)\n',
}

NEW = {
    "__init__.py": "",
    "tools.py": """
def swapped(second, first): ...
def relaxed(a, b=None): ...
""",
    "helpers.py": "def moved(a, b): ...\n",
    "records.py": """
from dataclasses import dataclass
import msgspec
@dataclass
class Output:
    ids: list[str]
class Params(msgspec.Struct):
    rng: int = 0
class Request:
    def __init__(self) -> None:
        self.lever = 0
        self.count: int | None = 0
    @property
    def limit(self) -> int: return 0
    def size(self) -> int: return 0
""",
    "batch.py": "class Batch:\n    height: int\n",
    "core.py": """
from abc import ABC, abstractmethod
from vllm import batch, helpers
from vllm.records import Request
class Scheduler(ABC):
    def __init__(self, collect_stats: bool) -> None:
        self.running: list[Request] = []
    def schedule(self): return self.clip_end()
    def clip_end(self): ...
    def orphan(self): ...
    def update(self, output, now): ...
    def finish(self, ids, reason=None): ...
    def plan(self): ...
    @abstractmethod
    def drain(self): ...
class WorkerBase: ...
""",
    "v1/executor/abstract.py": 'rpc.collective_rpc("tasks"), rpc.collective_rpc("layouts")\n',
}

ADAPTER = """
from dataclasses import dataclass
from vllm import tools
from vllm.core import Scheduler, WorkerBase
from vllm.records import Batch  # BREAK vllm.records.Batch: is in `vllm.batch`
from vllm.records import Output, Params
from vllm.tools import deleted  # BREAK vllm.tools.deleted: Gone
from vllm.tools import moved  # BREAK vllm.tools.moved: is in `vllm.helpers`
from vllm.tools import relaxed

class Ours(Scheduler):  # BREAK Scheduler.drain: Abstract
    def __init__(self, log_stats):  # BREAK Scheduler.__init__: may pass `collect_stats`
        super().__init__(log_stats=log_stats)  # BREAK Scheduler.__init__: we pass `log_stats`
        self.own = 1
    def schedule(self):
        self.seats = self.own  # BREAK Scheduler.seats: setting it has no effect
        for request in self.running:
            request.hold = 2  # BREAK Request.hold: setting it has no effect
            request.lever = 2  # BREAK Request.lever: no longer uses it
            request.limit = 2  # BREAK Request.limit: read-only
            print(request.size)  # BREAK Request.size: now a function
            print(request.count)  # REVIEW Request.count: Its type gains `None`
        return super().schedule()
    def clip(self): ...  # BREAK Scheduler.clip: Perhaps it is `clip_end`
    def orphan(self): ...  # BREAK Scheduler.orphan: no longer uses it
    def bridged(self): ...  # NOTE Scheduler.bridged: The shim `alias` bridges it
    def expired(self): ...  # BREAK Scheduler.expired: our override has no effect
    def update(self, output): ...  # BREAK Scheduler.update: may pass `now`
    def finish(self, *args, **kwargs): ...  # REVIEW Scheduler.finish: gains `reason`
    def plan(self): ...  # REVIEW Scheduler.plan: now overrides it

class Worker(WorkerBase):  # REVIEW Worker.layouts: we lack it
    def tasks(self): ...
    def memory(self): ...  # BREAK Worker.memory: no longer calls it

@dataclass
class Longer(Output):
    extra: int = 0

Longer(ids=[], index={}, extra=1)  # BREAK Output.__init__: we pass `index`

def step(batch: Batch, output: Output | None):
    print(output and output.ids)
    print(batch.rows)  # BREAK Batch.rows: Gone
    moved(1)  # BREAK vllm.tools.moved: needs `b`
    relaxed(1)  # REVIEW vllm.tools.relaxed: gains `b`
    tools.swapped(1, 2)  # BREAK vllm.tools.swapped: argument 1 is now `second`
    tools.swapped(first=1, second=2)
    from vllm import helpers
    from vllm.helpers import guessed  # BREAK vllm.helpers.guessed: In neither version
    helpers.moved(1)  # BREAK vllm.helpers.moved: New, and it needs `b`
    Params(seed=1)  # BREAK Params.__init__: we pass `seed`
    return Output(ids=[], index={})  # BREAK Output.__init__: we pass `index`
"""

SHIMS = """
from vllm.core import Scheduler
def shim(until=None, condition=None): return lambda function: function

@shim(until="2.1")
def alias():
    from vllm.tools import for_shim  # NOTE vllm.tools.for_shim: Only the shim `alias` uses it
    Scheduler.clip_end = lambda self: self.bridged()

@shim(until="2.1")
def patches_what_vllm_never_calls():
    Scheduler.unheard_of = lambda self: self.clip()

@shim(condition=lambda: True)
def runs_on_every_version():
    from vllm.tools import deleted  # BREAK vllm.tools.deleted: Gone

@shim(until="2.0")
def over():
    return "expired"
"""

PLUGIN = {"vllm_spyre/adapter/engine.py": ADAPTER, "vllm_spyre/adapter/shims/releases.py": SHIMS}
EXPECTED = {
    Place(file, number): match.groups()
    for file, text in PLUGIN.items()
    for number, line in enumerate(text.splitlines(), 1)
    if (match := re.search(r"# (\w+) (\S+): (.*)", line))
}


@pytest.fixture(scope="module")
def trees(tmp_path_factory, write):
    work = tmp_path_factory.mktemp("seams")
    root = write(work / "project", {**PLUGIN, "vllm_spyre/__init__.py": "", "vllm_spyre/adapter/__init__.py": ""})
    return root, write(work / "old/vllm", OLD), write(work / "new/vllm", NEW)


@pytest.fixture(scope="module")
def findings(trees):
    return seams(*trees, "2.0.0")[0]


@pytest.mark.parametrize("place", EXPECTED, ids=lambda place: f"{EXPECTED[place][1]}-{place.line}")
def test_a_change_is_found_at_our_line(findings, place):
    level, subject, words = EXPECTED[place]
    here = [finding for finding in findings if finding.place == place]
    assert [(finding.level, finding.subject) for finding in here] == [(Level[level], subject)]
    assert words in here[0].text


def test_lines_that_still_fit_are_not_reported(findings):
    assert [finding for finding in findings if finding.place not in EXPECTED] == []


def test_the_same_vllm_shows_only_the_imports_that_it_lacks(trees):
    root, old, _ = trees
    found, places = seams(root, old, old, "2.0.0")
    assert {finding.subject for finding in found} == {"vllm.helpers", "vllm.helpers.guessed"}
    assert places > 25
