"""Import each module named on the command line, and print the failures as JSON. Runs in the candidate's build."""

import importlib
import json
import sys

if __name__ == "__main__":
    failures = {}
    for module in sys.argv[1:]:
        try:
            importlib.import_module(module)
        except Exception as error:
            failures[module] = f"{type(error).__name__}: {error}"
    print("\n" + json.dumps(failures))
