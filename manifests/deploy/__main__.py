"""Act on a cluster: python3 -m manifests.deploy ACTION. The settings are in the environment; see docs/deploy.md."""

import argparse
import os
import signal
import sys

from manifests.deploy import Refused, actions, clients
from manifests.deploy.settings import Settings

ACTIONS = {
    "render": actions.print_manifests,
    "deploy": actions.deploy,
    "precompile": actions.precompile,
    "smoke": clients.smoke,
    "undeploy": actions.undeploy,
    "dashboard": actions.add_to_dashboard,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("action", choices=ACTIONS)
for number in (signal.SIGTERM, signal.SIGINT):
    signal.signal(number, lambda *_: sys.exit("Stopped. What was applied stays in the cluster."))
sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
try:
    ACTIONS[parser.parse_args().action](Settings(os.environ))
except Refused as refusal:
    sys.exit(str(refusal))
