"""Stands in for KServe, in the release that releases.install has put into the test cluster."""

import os
import threading
import time
import traceback

from tests.cluster import api
from tests.cluster.kserve import admission, controller, releases


def look():
    release = releases.installed()
    work = [(controller.provide, claim) for claim in api.get("v1", "PersistentVolumeClaim")]
    work += [(controller.reconcile, item, release) for item in api.get(f"{api.KSERVE}/v1beta1", "InferenceService")]
    llm_services = api.get(f"{api.KSERVE}/v1alpha2", "LLMInferenceService")
    work += [(controller.reconcile_llm, item, release) for item in llm_services]
    return [task for task in work if "deletionTimestamp" not in task[1]["metadata"]]


def attempt(action, *arguments):
    try:
        return action(*arguments)
    except Exception:  # such as of a namespace or a CRD that is being removed
        traceback.print_exc()


releases.install(os.environ["RELEASE"])
threading.Thread(target=admission.listen().serve_forever, daemon=True).start()
(api.folder() / "kserve.ready").touch()
while True:
    for task in attempt(look) or []:
        attempt(*task)
    time.sleep(1)
