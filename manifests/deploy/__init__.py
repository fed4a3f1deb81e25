"""The program behind `make deploy`. It needs Python's standard library and kubectl, and nothing else."""


class Refused(Exception):
    """The user has something to fix; the message says what."""
