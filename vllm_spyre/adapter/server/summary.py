"""The last line of start-up."""

import os
import time
from argparse import Namespace

import psutil

from vllm_spyre.core.counters import Counters
from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.scheduling import features
from vllm_spyre.core.scheduling.features import Feature, State
from vllm_spyre.core.scheduling.limits import Limits
from vllm_spyre.device import backend

HEADINGS = {State.ON: "On", State.OFF_BY_SETTING: "Off by a setting", State.OFF_BY_SELF_TEST: "Off by the self-test"}


def summary(deployment: Deployment, args: Namespace) -> str:
    seconds = time.time() - psutil.Process().create_time()
    device = backend.named(deployment.backend).device_here(os.environ)
    ranks = f" x {deployment.ranks}" if deployment.ranks > 1 else ""
    return (
        f"Ready after {seconds:.0f} s at {_address(args)}. "
        f"Back end {deployment.backend}, on {device}{ranks}, in {deployment.precision}. "
        f"Limits: {deployment.limits}.{_features(deployment)}"
    )


def _features(deployment: Deployment) -> str:
    if not isinstance(deployment.limits, Limits):
        return ""
    states = features.states(deployment.settings.features(), Counters(deployment.counters).failed_features())
    sentences = []
    for state in State:
        if names := [feature for feature in Feature if states[feature] == state]:
            sentences.append(f" {HEADINGS[state]}: {', '.join(names)}.")
    device = backend.named(deployment.backend)
    if device.needs_self_test and not device.runs_self_test(deployment):
        sentences.append(" The self-test was skipped.")
    return "".join(sentences)


def _address(args: Namespace) -> str:
    if args.uds:
        return f"unix:{args.uds}"
    host = args.host or "0.0.0.0"
    if ":" in host:
        host = f"[{host}]"
    return f"{'https' if args.ssl_certfile else 'http'}://{host}:{args.port}"
