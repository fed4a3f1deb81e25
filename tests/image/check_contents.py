"""`make test-image`: the images are small, and nothing that a served path needs was left out."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import requests
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from tests.image import pods
from tests.image.support import CPU, HARDENED, ONE_THREAD, ROOT, SPYRE, container, image, output, run
from tests.matrix.cells import FAMILIES
from tests.support import checkpoints, folders
from tests.support.servers import eventually


def answered(file, models, *options):
    run("chmod", "-R", "a+rX", models)
    mounts = [f"--volume={models}:/mnt/models:ro,z", f"--volume={ROOT}/tests/image/each_model.py:/each.py:ro"]
    options = ["--rm", "--network=none", "--security-opt=label=disable", *HARDENED, ONE_THREAD, *mounts, *options]
    done = run("podman", "run", *options, "--entrypoint=bash", image(file), "-c", "python /each.py /mnt/models")
    return json.loads(re.search(r"Answered: (.*)", done.stdout)[1])


def made(path):
    path.mkdir(parents=True)
    return path


@CPU
def test_the_cpu_image_is_small():
    assert int(output("podman", "image", "inspect", "--format={{.Size}}", image("Dockerfile.ubi"))) <= 1.8e9


@CPU
def test_each_family_answers(tmp_path):
    names = [name for name, (task, _) in FAMILIES.items() if task in ("text", "images", "embeddings")]
    for name in names:
        checkpoints.build(name, made(tmp_path / FAMILIES[name][0] / name), small=True)
    checkpoints.quantize(tmp_path / "text/granite", tmp_path / "text/fp8")
    folders.mistral_small(made(tmp_path / "images/tekken"))
    in_process = "--env=VLLM_ENABLE_V1_MULTIPROCESSING=0"
    assert answered("Dockerfile.ubi", tmp_path, in_process) == sorted([*names, "fp8", "tekken"])


@SPYRE
def test_fp8_answers_on_the_card(tmp_path):
    checkpoints.quantize(pods.tiny_granite(tmp_path / "plain"), tmp_path / "models/text/fp8")
    assert answered("Containerfile.spyre", tmp_path / "models") == ["fp8"]


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.names = set()

    def Export(self, request, _context):
        scopes = [scope for resource in request.resource_spans for scope in resource.scope_spans]
        self.names |= {span.name for scope in scopes for span in scope.spans}
        return trace_service_pb2.ExportTraceServiceResponse()


@CPU
def test_a_request_is_traced(tmp_path):
    collector, server = Collector(), grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
    flag = f"--otlp-traces-endpoint=grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    model = pods.tiny_granite(tmp_path / "model")
    server.start()
    try:
        with container(image("Dockerfile.ubi"), model, "/mnt/models", flag) as (_, url):
            assert requests.post(f"{url}/v1/completions", json={"prompt": "w3", "max_tokens": 2}).ok
            eventually(lambda: "llm_request" in collector.names, 60)
    finally:
        server.stop(0)
