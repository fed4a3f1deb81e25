import functools
import os
from pathlib import Path

import pytest
import requests
from endpoint import PROBES, Endpoint, Unusable


@functools.cache
def connect():
    """Return the server, or the reason why not: that must fail a test, so that it reaches the JUnit file."""
    try:
        return Endpoint()
    except (Unusable, requests.RequestException) as error:
        return str(error)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    if folder := os.environ.get("ARTIFACT_DIR", "").strip():
        config.option.xmlpath = config.option.xmlpath or str(Path(folder, "junit_smoke.xml"))


def pytest_collection_modifyitems(config, items):
    """Leave out the tests for other kinds of model. Nothing is ever skipped."""
    others = PROBES.keys() - {getattr(connect(), "kind", None)}
    unfit = [item for item in items if others & {mark.name for mark in item.iter_markers()}]
    config.hook.pytest_deselected(items=unfit)
    items[:] = [item for item in items if item not in unfit]


@pytest.fixture
def server():
    found = connect()
    if isinstance(found, str):
        pytest.fail(found, pytrace=False)
    return found
