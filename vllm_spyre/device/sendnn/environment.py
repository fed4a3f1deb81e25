"""The variables of the card's runtime. It reads them once, when it is imported."""

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.scheduling.geometry import compiled_max_len
from vllm_spyre.core.scheduling.limits import PoolLimits

DEFAULTS = {
    "FLEX_COMPUTE": "SENTIENT",
    "FLEX_DEVICE": "PF",
    "MASTER_ADDR": "localhost",
    "MASTER_PORT": "12355",
    "DTLOG_LEVEL": "error",
    "DT_DEEPRT_VERBOSE": "-1",
    "TORCH_SENDNN_LOG": "CRITICAL",
}
# Where IBM's deployments keep precompiled graphs. OpenShift AI's template for IBM Z requires some, and names no folder.
USUAL_CACHE_DIR = "/opt/ibm/spyre/models/cache"


def defaults(deployment: Deployment) -> dict[str, str]:
    """Those that the operator may set otherwise."""
    return DEFAULTS | deployment.env


def required(deployment: Deployment) -> dict[str, str]:
    """Those that must agree with our limits."""
    limits, settings = deployment.limits, deployment.settings
    variables = {"TORCH_SENDNN_CACHE_ENABLE": str(int(settings.cache_enabled))}
    if isinstance(limits, PoolLimits):
        return variables | {"COMPILATION_MODE": "offline", "FLEX_OVERWRITE_NMB_FRAME": "false"}
    if settings.require_precompiled_decoders:
        variables |= {
            "DISABLE_COMPILATION": "true",
            "TORCH_SENDNN_CACHE_ENABLE": "1",
            "TORCH_SENDNN_CACHE_DIR": settings.cache_dir or USUAL_CACHE_DIR,
        }
    return variables | {
        "COMPILATION_MODE": "offline_decoder",
        "FLEX_OVERWRITE_NMB_FRAME": "true",
        "VLLM_DT_MAX_CONTEXT_LEN": str(compiled_max_len(limits)),
        "VLLM_DT_MAX_BATCH_SIZE": str(max(limits.max_num_seqs, 2)),
        "VLLM_DT_MAX_BATCH_TKV_LIMIT": str(limits.max_batch_context),
        "VLLM_DT_CHUNK_LEN": str(limits.chunk),
    }
