"""The last line of start-up."""

import time
from argparse import Namespace

import psutil

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.device import backend


def summary(deployment: Deployment, args: Namespace) -> str:
    seconds = time.time() - psutil.Process().create_time()
    device = backend.named(deployment.backend).device
    ranks = f" x {deployment.ranks}" if deployment.ranks > 1 else ""
    precision = deployment.dtype + (" with FP8 weights" if deployment.fp8 else "")
    return (
        f"Ready after {seconds:.0f} s at {_address(args)}. "
        f"Back end {deployment.backend}, on {device}{ranks}, in {precision}. Limits: {deployment.limits}."
    )


def _address(args: Namespace) -> str:
    if args.uds:
        return f"unix:{args.uds}"
    host = args.host or "0.0.0.0"
    if ":" in host:
        host = f"[{host}]"
    return f"{'https' if args.ssl_certfile else 'http'}://{host}:{args.port}"
