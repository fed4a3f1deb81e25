"""In place of XGrammar's way to its compiled half, so that vLLM can import it. No grammar can be compiled."""

import sys


class Object:
    pass


def register_object(*_):
    return lambda kind: kind


def init_ffi_api(_prefix, module):
    sys.modules[module].__getattr__ = function


def function(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def absent(*_):
        raise RuntimeError(f"XGrammar's {name} is not compiled for this processor.")

    return absent


def register_error(*_):
    pass
