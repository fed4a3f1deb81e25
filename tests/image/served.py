"""Paths that need a package which a build could lose, run inside an image."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import requests
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from tests.image import pods
from tests.image.support import HARDENED, ONE_THREAD, ROOT, container, run
from tests.support import checkpoints
from tests.support.servers import eventually


def answered(tag, models, *options):
    """The names of the folders MODELS/TASK/NAME whose model answers a request."""
    run("chmod", "-R", "a+rX", models)
    mounts = [f"--volume={models}:/mnt/models:ro,z", f"--volume={ROOT}/tests/image/each_model.py:/each.py:ro"]
    options = ["--rm", "--network=none", "--security-opt=label=disable", *HARDENED, ONE_THREAD, *mounts, *options]
    done = run("podman", "run", *options, "--entrypoint=bash", tag, "-c", "python /each.py /mnt/models")
    return json.loads(re.search(r"Answered: (.*)", done.stdout)[1])


def assert_fp8_answers(tag, folder):
    checkpoints.quantize(pods.tiny_granite(folder / "plain"), folder / "models/text/fp8")
    assert answered(tag, folder / "models") == ["fp8"]


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.names = set()

    def Export(self, request, _context):
        scopes = [scope for resource in request.resource_spans for scope in resource.scope_spans]
        self.names |= {span.name for scope in scopes for span in scope.spans}
        return trace_service_pb2.ExportTraceServiceResponse()


def assert_a_request_is_traced(tag, folder):
    collector, server = Collector(), grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
    flag = f"--otlp-traces-endpoint=grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    model = pods.tiny_granite(folder / "model")
    server.start()
    try:
        with container(tag, model, "/mnt/models", flag) as (_, url):
            assert requests.post(f"{url}/v1/completions", json={"prompt": "w3", "max_tokens": 2}).ok
            eventually(lambda: "llm_request" in collector.names, 60)
    finally:
        server.stop(0)
