import os
from functools import cache

import pytest
from hypothesis import settings

os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
os.environ.setdefault("VLLM_SPYRE_NUM_CPUS", "1")  # tiny models gain nothing from threads, and lose much on a busy host
os.environ.setdefault("TQDM_DISABLE", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.support")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny checkpoint, by name."""
    from tests.support import checkpoints

    @cache
    def folder(name):
        path = tmp_path_factory.mktemp(name)
        checkpoints.build(name, path)
        return path

    return folder


@pytest.fixture
def card_log(tmp_path):
    return tmp_path / "card.log"
