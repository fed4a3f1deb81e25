import gc
import multiprocessing
import os
import traceback
from importlib import import_module

import pytest
import torch

from tests.matrix import cells
from tests.support import checkpoints
from tests.support.engines import SMALL, cpu_engine

# Slow imports, beyond those of an engine for text on the CPU.
IMPORTS = (
    "vllm_spyre.adapter.models.vision_models",
    "vllm_spyre.adapter.engine.pooling",
    "vllm_spyre.device.cpu.encoder",
    "vllm_spyre.device.sendnn.encoder",
    "vllm_spyre.device.sendnn.decoder",
    "fms_mo.aiu_addons.fp8.fp8_linear",
)


def pytest_generate_tests(metafunc):
    if "cell" in metafunc.fixturenames:
        metafunc.parametrize("cell", cells.cells(os.environ.get("COVER") or "all"), ids=str)


@pytest.fixture(scope="session")
def forked(tmp_path_factory):
    """Calls a function in a process of its own, since a card's runtime is imported once in a process."""
    torch.set_num_threads(1)  # a pool of threads does not survive a fork
    # Each child inherits what an engine and the tracer import and set up at their first use.
    with cpu_engine(checkpoints.build("llama", tmp_path_factory.mktemp("first"), small=True), **SMALL):
        pass
    for name in IMPORTS:
        import_module(name)
    torch.compile(lambda x: x + 1, backend="eager", dynamic=True)(torch.ones(2))
    return _call_in_child


def _call_in_child(function, *arguments):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def run():
        # A collection copies each inherited page, which takes longer than most cells do.
        gc.disable()
        gc.collect = lambda *_: 0
        try:
            function(*arguments)
        except BaseException:
            sender.send(traceback.format_exc())
        else:
            sender.send(None)

    child = context.Process(target=run)
    child.start()
    sender.close()
    try:
        failure = receiver.recv()
    finally:
        child.kill()  # its ranks die with it, and Python's tracker lives to remove their shared memory
        child.join()
    if failure:
        pytest.fail(failure, pytrace=False)
