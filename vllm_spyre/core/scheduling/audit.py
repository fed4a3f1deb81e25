"""Check that the step which vLLM scheduled is the one that was planned.

We steer its scheduler through private hooks. If an upgrade moved one, a card would be given a step that it cannot run.
"""

from collections.abc import Collection, Mapping


class StepMismatch(RuntimeError):
    pass


def check_step(
    planned: Mapping[str, int], scheduled: Mapping[str, int], may_wait: Collection[str], exact: bool
) -> None:
    """Both steps map a request to its tokens. Those in `may_wait` may be left out. Unless `exact`, any may shrink."""
    if scheduled == planned:
        return
    for request in planned.keys() | scheduled.keys():
        wanted, given = planned.get(request, 0), scheduled.get(request, 0)
        waits = given == 0 and request in may_wait
        shrunk = 0 < given < wanted and not exact
        if given != wanted and not waits and not shrunk:
            raise StepMismatch(
                f"vLLM scheduled {given} tokens of request {request}, and the plan had {wanted}. "
                "This vLLM may be one that the plugin does not support: run `vllm-spyre check`."
            )
