#!/usr/bin/python3
"""Stands in for `vllm-spyre`. It starts at once, and says at /echo what it was given."""

import json
import os
import signal
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

command, model, *flags = sys.argv[1:]
options = dict(flag.split("=", 1) for flag in flags if flag.startswith("--") and "=" in flag)
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
if "--crash" in flags:
    sys.exit("The echo server was told to crash.")
if "--hog" in flags:
    hog = b"x" * (1 << 30)
for _ in range(50 if model.startswith("/") else 0):  # a modelcar's link comes late
    if Path(model, "config.json").exists():
        break
    time.sleep(0.2)
files = sorted(os.listdir(model)) if model.startswith("/") else []
Path("/tmp/is-writable").touch()
if command == "precompile":
    Path(os.environ["TORCH_SENDNN_CACHE_DIR"], "echo.json").write_text(json.dumps({"argv": sys.argv, "files": files}))
    sys.exit(0)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        key = os.environ.get("VLLM_API_KEY")
        is_refused = self.path.startswith("/v1") and key and self.headers["Authorization"] != f"Bearer {key}"
        self.send_response(401 if is_refused else 200)
        self.end_headers()
        self.wfile.write(json.dumps({"argv": sys.argv[1:], "files": files}).encode())

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("", 8000), Handler)  # in the pod's own network
if "--ssl-certfile" in options:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(options["--ssl-certfile"], options["--ssl-keyfile"])
    server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
