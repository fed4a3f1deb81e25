"""python -m tools.release version|publish, with the settings in the environment."""

import os
import sys

from . import ROOT, Stop, publish, settings, version


def main(action: str) -> None:
    if action == "version":
        version.move(ROOT, os.environ.get("VERSION", ""))
    else:
        publish.release(settings.read(os.environ))


try:
    main(sys.argv[1])
except Stop as fault:
    sys.exit(str(fault))
