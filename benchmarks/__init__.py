"""Side-by-side benchmarks over HTTP: `make bench`, or `python -m benchmarks --help`."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

Figures = dict[str, float | str | None]


class Failed(Exception):
    """A run whose figures must not be kept."""
