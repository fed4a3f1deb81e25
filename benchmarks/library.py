"""A library that is timed in its own process: `LLM`, ONNX Runtime or OpenVINO.

It is started like a server, and takes a whole workload in one request. Only the library's call is timed.
"""

import argparse
import json
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from .client import Body

Call = Callable[[list[Body]], list[float]]  # the bodies of HTTP requests -> a number for each reply or document


def pairs(bodies: list[Body]) -> tuple[list[str], list[str]]:
    queries = [body["query"] for body in bodies for _ in body["documents"]]
    return queries, [document for body in bodies for document in body["documents"]]


def texts(bodies: list[Body]) -> list[str]:
    return [text for body in bodies for text in body["input"]]


def offline_engine(model: Path) -> Call:
    from vllm import LLM, SamplingParams

    llm = LLM(str(model))

    def call(bodies: list[Body]) -> list[float]:
        if "prompt" in bodies[0]:
            prompts = [{"prompt_token_ids": body.pop("prompt")} for body in bodies]
            params = [SamplingParams(**body, ignore_eos=True) for body in bodies]
            return [len(result.outputs[0].token_ids) for result in llm.generate(prompts, params, use_tqdm=False)]
        options = {"use_tqdm": False, "tokenization_kwargs": {"truncate_prompt_tokens": -1}}
        if "query" in bodies[0]:
            return [result.outputs.score for result in llm.score(*pairs(bodies), **options)]
        return [result.outputs.embedding[0] for result in llm.embed(texts(bodies), **options)]

    return call


def serve(call: Call, host: str, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.reply({})

        def do_POST(self) -> None:
            calls = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["calls"]
            start = time.perf_counter()
            results = [result for bodies in calls for result in call(bodies)]
            self.reply({"results": results, "seconds": time.perf_counter() - start})

        def reply(self, body: Body) -> None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    HTTPServer((host, port), Handler).serve_forever()


def main(load: Callable[..., Call], *arguments: str) -> None:
    parser = argparse.ArgumentParser()
    for name in arguments:
        parser.add_argument(name, type=Path)
    parser.add_argument("--host", required=True)
    parser.add_argument("--port", type=int, required=True)
    chosen = parser.parse_args()
    serve(load(*(getattr(chosen, name) for name in arguments)), chosen.host, chosen.port)


if __name__ == "__main__":
    main(offline_engine, "model")
