"""Debian has orjson, whose interface is the same."""

from orjson import *  # noqa: F403
