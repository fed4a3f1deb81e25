"""One miniature upgrade holds every kind of change. Each line of the plugin says what must be found there."""

import re

import pytest

from tools.upgrade.report import Level, Place
from tools.upgrade.seams import compare

OLD = {
    "__init__.py": "",
    "tools.py": """
def moved(a): ...
def deleted(): ...
def swapped(first, second): ...
def relaxed(a): ...
def for_shim(): ...
def shortened(a, b): ...
def by_keyword(a, b): ...
def overloaded(a): ...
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
    "models.py": "class Model: ...\nclass Adapter: ...\n",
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
from typing import overload
def shortened(a): ...
def by_keyword(a, *, b): ...
@overload
def overloaded(a: int) -> int: ...
@overload
def overloaded(a: str) -> str: ...
def overloaded(a): ...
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
    "models.py": """
from typing import Protocol
class SupportsCounts(Protocol):
    def counts(self) -> int: raise NotImplementedError
class SupportsManager(Protocol):
    manager: int
class Model(SupportsCounts): ...
class Adapter(SupportsManager): ...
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
from vllm import models, tools
from vllm.core import Scheduler, WorkerBase
from vllm.records import Batch  # BREAK vllm.records.Batch: is in `vllm.batch`
from vllm.records import Output, Params
from vllm.tools import deleted  # BREAK vllm.tools.deleted: Gone
from vllm.tools import moved  # BREAK vllm.tools.moved: is in `vllm.helpers`
from vllm.tools import relaxed

class Ours(Scheduler):  # BREAK Ours.drain: Abstract
    def __init__(self, log_stats):  # BREAK Scheduler.__init__: may pass `collect_stats`
        super().__init__(log_stats=log_stats)  # BREAK __init__: Unexpected keyword argument "log_stats"
        self.own = 1
    def schedule(self):
        self.seats = self.own  # BREAK Scheduler.seats: setting it has no effect
        for request in self.running:
            request.hold = 2  # BREAK Request.hold: setting it has no effect
            request.lever = 2  # BREAK Request.lever: no longer uses it
            request.limit = 2  # BREAK limit: read-only
            print(request.size)  # BREAK Request.size: now a function
            print(request.count)
            self.own = request.count  # REVIEW types: Incompatible types in assignment
        return super().schedule()
    def clip(self): ...  # BREAK Scheduler.clip: Perhaps it is `clip_end`
    def orphan(self): ...  # BREAK Scheduler.orphan: no longer uses it
    def bridged(self): ...  # NOTE Scheduler.bridged: The shim `alias` bridges it
    def expired(self): ...  # BREAK Scheduler.expired: our override has no effect
    def update(self, output): ...  # BREAK Scheduler.update: may pass `now`
    def finish(self, *args, **kwargs): ...  # REVIEW Scheduler.finish: gains `reason`
    def plan(self): ...  # REVIEW Scheduler.plan: now overrides it

class OurModel(models.Model): ...  # REVIEW OurModel.counts: Abstract
class OurAdapter(models.Adapter): ...  # REVIEW OurAdapter.manager: Abstract

class BuiltByUs(Scheduler):  # BREAK BuiltByUs.drain: Abstract
    def __init__(self, own): ...  # REVIEW Scheduler.__init__: gains `collect_stats`

BuiltByUs(1)  # type: ignore[abstract]

class Worker(WorkerBase):  # REVIEW Worker.layouts: we lack it
    def tasks(self): ...
    def memory(self): ...  # BREAK Worker.memory: no longer calls it

@dataclass
class Longer(Output):
    extra: int = 0

Longer(ids=[], index={}, extra=1)  # BREAK Longer: Unexpected keyword argument "index"

def step(batch: Batch, output: Output | None):
    print(output and output.ids)
    print(batch.rows)  # BREAK Batch.rows: Gone
    moved(1)  # checked once its import is fixed, as `helpers.moved` is below
    relaxed(1)  # REVIEW relaxed: gains `b`
    tools.swapped(1, 2)  # BREAK swapped: argument 1 is now `second`
    tools.swapped(first=1, second=2)
    tools.shortened(1, 2)  # BREAK shortened: Too many arguments
    tools.by_keyword(1, 2)  # BREAK by_keyword: Too many positional arguments
    tools.overloaded(1)
    from vllm import helpers
    from vllm.helpers import guessed  # BREAK vllm.helpers.guessed: In neither version
    helpers.moved(1)  # BREAK moved: Missing positional argument "b"
    Params(seed=1)  # BREAK Params: Unexpected keyword argument "seed"
    return Output(ids=[], index={})  # BREAK Output: Unexpected keyword argument "index"
"""

SHIMS = """
from vllm.core import Scheduler
def shim(until=None, condition=None): return lambda function: function
def around(owner, name): return lambda function: function

@shim(until="2.1")
def alias():
    from vllm.tools import for_shim  # NOTE vllm.tools.for_shim: Only the shim `alias` uses it
    Scheduler.clip_end = lambda self: self.bridged()  # NOTE bridged: Only the shim `alias` uses it

@shim(until="2.1")
def patches_what_vllm_never_calls():
    Scheduler.unheard_of = lambda self: self.clip()

@shim(condition=lambda: True)
def runs_on_every_version():
    from vllm.tools import deleted  # BREAK vllm.tools.deleted: Gone
    from vllm import tools
    @around(tools, "moved")  # BREAK vllm.tools.moved: setting it has no effect
    def moved(upstream): ...
    around(Scheduler, "expired")(moved)  # BREAK Scheduler.expired: setting it has no effect
    around(Scheduler, "schedule")(moved)

@shim(until="2.0")
def over():
    return "expired"
"""

PLUGIN = {"vllm_spyre/adapter/engine/scheduler.py": ADAPTER, "vllm_spyre/adapter/shims/releases.py": SHIMS}
EXPECTED = {
    Place(file, number): match.groups()
    for file, text in PLUGIN.items()
    for number, line in enumerate(text.splitlines(), 1)
    if (match := re.search(r"# (\w+) (\S+): (.*)", line))
}


@pytest.fixture(scope="module")
def trees(tmp_path_factory, write):
    work = tmp_path_factory.mktemp("seams")
    packages = {
        f"vllm_spyre/{folder}__init__.py": "" for folder in ("", "adapter/", "adapter/engine/", "adapter/shims/")
    }
    root = write(work / "project", PLUGIN | packages)
    return root, write(work / "old/vllm", OLD), write(work / "new/vllm", NEW)


@pytest.fixture(scope="module")
def findings(trees):
    return compare(*trees, "2.0.0")[0]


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
    found, places = compare(root, old, old, "2.0.0")
    assert {finding.subject for finding in found} == {"vllm.helpers", "vllm.helpers.guessed"}
    assert places > 25
