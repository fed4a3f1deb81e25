"""A hub, an S3 store and a proxy, in the test cluster's own network, for the folders in $CLUSTER_DIR/models.

The private hub and store have names that nothing resolves, listen where no pod can reach, and have their own CA. So a
download from them shows that the proxy, its password, the CA and the credentials all arrived.
"""

import base64
import hashlib
import hmac
import json
import re
import select
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from tests.cluster import api

NODE = "10.89.0.1"
PUBLIC_HUB, PUBLIC_S3 = f"http://{NODE}:8080", f"http://{NODE}:9000"
PRIVATE_HUB, PRIVATE_S3 = "https://hub.test", "https://s3.test"
BEHIND_PROXY = {"hub.test:443": 8443, "s3.test:443": 9443}
# The $ is for make and the kubelet, which must leave it alone.
HUB_TOKEN, S3_KEY_ID, S3_KEY, PROXY_PASSWORD = "hf_test$(token)", "TESTKEYID", "test/s3$$key", "test-proxy-password"
PROXY = f"http://user:{PROXY_PASSWORD}@{NODE}:3128"
COMMIT = "c" * 40


class Store(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_HEAD(self):
        self.do_GET()

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def send_file(self, file, **headers):
        size, tag = file.stat().st_size, hashlib.sha1(str(file).encode()).hexdigest()
        headers |= {"ETag": f'"{tag}"', "Last_Modified": self.date_time_string(0)}
        if not (part := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")):
            return self.answer(200, file.read_bytes(), **headers)
        first, last = int(part[1]), min(int(part[2] or size), size - 1)
        with file.open("rb") as content:
            content.seek(first)
            self.answer(206, content.read(last + 1 - first), Content_Range=f"bytes {first}-{last}/{size}", **headers)


def files_in(folder):
    """By their names in the folder, which must be one of ours. A request picks from these, and builds no path."""
    models = api.folder() / "models"
    found = {str(file.relative_to(models)): file for file in models.rglob("*") if file.is_file()}
    return {name.removeprefix(folder): file for name, file in found.items() if name.startswith(folder)}


class Hub(Store):
    """Repositories of the owner `private` need the token."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        route = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?", path)
        repository, action, revision, name = route.groups() if route else ("", "", "", "")
        files = files_in(f"{repository}/")
        is_allowed = not repository.startswith("private/") or self.headers["Authorization"] == f"Bearer {HUB_TOKEN}"
        if not (files and is_allowed):
            return self.answer(401, X_Error_Code="RepoNotFound")
        if revision not in (None, "main", "v1", COMMIT):
            return self.answer(404, X_Error_Code="RevisionNotFound")
        if name and name not in files:
            return self.answer(404, X_Error_Code="EntryNotFound", X_Repo_Commit=COMMIT)
        if action == "resolve":
            return self.send_file(files[name], X_Repo_Commit=COMMIT)
        if action == "tree":
            oid = {name: hashlib.sha1(str(file).encode()).hexdigest() for name, file in files.items()}
            body = [
                {"type": "file", "path": n, "size": file.stat().st_size, "oid": oid[n]} for n, file in files.items()
            ]
        else:
            body = {"id": repository, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        self.answer(200, json.dumps(body).encode(), Content_Type="application/json")


class S3(Store):
    """One bucket, `models`, which checks each request's signature."""

    def is_signed(self):
        header = re.search(r"Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)", str(self.headers))
        if not header or header[1] != S3_KEY_ID:
            return False
        url = urlsplit(self.path)
        signed = "".join(f"{name}:{self.headers[name]}\n" for name in header[3].split(";"))
        query = "&".join(sorted(filter(None, url.query.split("&"))))
        request = "\n".join([self.command, url.path, query, signed, header[3], self.headers["X-Amz-Content-SHA256"]])
        text = ["AWS4-HMAC-SHA256", self.headers["X-Amz-Date"], header[2], hashlib.sha256(request.encode()).hexdigest()]
        key = f"AWS4{S3_KEY}".encode()
        for part in [*header[2].split("/"), "\n".join(text)]:
            key = hmac.digest(key, part.encode(), "sha256")
        return key.hex() == header[4]

    def do_GET(self):
        if not self.is_signed():
            return self.answer(403, b"<Error><Code>SignatureDoesNotMatch</Code></Error>")
        url, files = urlsplit(self.path), files_in("")
        if name := unquote(url.path).removeprefix("/models").lstrip("/"):
            return self.send_file(files[name]) if name in files else self.answer(404)
        prefix = parse_qs(url.query).get("prefix", [""])[0]
        entry = "<Contents><Key>{}</Key><Size>{}</Size></Contents>"
        entries = "".join(entry.format(n, file.stat().st_size) for n, file in files.items() if n.startswith(prefix))
        self.answer(200, f"<ListBucketResult><IsTruncated>false</IsTruncated>{entries}</ListBucketResult>".encode())


class Proxy(Store):
    """It leads to the two private stores, and nowhere else."""

    def do_CONNECT(self):
        if (
            self.headers["Proxy-Authorization"]
            != "Basic " + base64.b64encode(f"user:{PROXY_PASSWORD}".encode()).decode()
        ):
            return self.answer(407)
        if self.path not in BEHIND_PROXY:
            return self.answer(403)
        self.close_connection = True
        with socket.create_connection(("127.0.0.1", BEHIND_PROXY[self.path])) as store:
            self.send_response(200)
            self.end_headers()
            other = {store: self.connection, self.connection: store}
            while data := (source := select.select(list(other), [], [])[0][0]).recv(1 << 20):
                other[source].sendall(data)


def main():
    for host, port, handler in (
        (NODE, 8080, Hub),
        (NODE, 9000, S3),
        (NODE, 3128, Proxy),
        ("127.0.0.1", 8443, Hub),
        ("127.0.0.1", 9443, S3),
    ):
        server = ThreadingHTTPServer((host, port), handler)
        if port in BEHIND_PROXY.values():
            server.socket = api.tls_context().wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()


if __name__ == "__main__":
    main()
