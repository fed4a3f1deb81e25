"""The settings of `make deploy`, as people type them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from manifests.deploy import Refused

MANIFESTS = Path(__file__).resolve().parents[1]
WITH_LLM_D = {"llm-d", "api-key", "compile-cache"}
# Time to fetch the image, on top of the startup probe's hour.
WAIT_SECONDS = "5400"
DNS_LABEL_LENGTH = 63

IMAGE = r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)*(:\w[\w.-]*)?(@sha256:[0-9a-f]{64})?"
SECRET = (r"[a-z0-9][a-z0-9.-]*", "a Secret's name")
SIZE = (r"(?i)(?=.*[1-9])(\d+(?:\.\d+)?) ?([mgt])(i?)b?", "a size with its unit, such as 96Gi")
COUNT = (r"[1-9]\d{0,3}", "a whole number, such as 2")
PATTERNS = {
    "CARDS": COUNT,
    "CPUS": (r"(?=.*[1-9])(\d+m|\d*\.?\d+)", "a number of processors, such as 8"),
    "DISK": SIZE,
    "DOWNLOAD_IMAGE": (IMAGE, "an image of KServe's storage initializer"),
    "DOWNLOAD_NO_PROXY": (r"[\w.,:/* \[\]-]+", "a list of hosts, with commas"),
    "DOWNLOAD_PROXY": (r"(?i)https?://\S+", "an address such as http://proxy.example.com:3128"),
    "IMAGE": (
        IMAGE,
        "an image that the cluster can pull, such as quay.io/you/vllm-spyre:0.1.0 or ...@sha256:HASH, in lower case",
    ),
    "MEMORY": SIZE,
    "NAME": (r"[a-z]([-a-z0-9]{0,49}[a-z0-9])?", "up to 51 letters, digits and dashes, with a letter first"),
    "NAMESPACE": (r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "a namespace's name: up to 63 letters, digits and dashes"),
    "PULL_SECRET": SECRET,
    "REPLICAS": COUNT,
    "STORAGE_SECRET": SECRET,
    "STORAGE_URI": (
        r"(?i)hf://[\w.-]+/[\w.-]+(:[\w./-]+|/)?|(pvc|oci|s3|gs|hdfs|https?)://\S+",
        "an address such as hf://org/model, hf://org/model:revision or pvc://claim/folder",
    ),
    "WAIT": (r"\d+", "a number of seconds"),
}
LOWER_CASE = {"NAME", "NAMESPACE", "PULL_SECRET", "STORAGE_SECRET"}


def choices(folder: str) -> list[str]:
    return sorted(path.name for path in (MANIFESTS / folder).iterdir())


@dataclass(frozen=True)
class Settings:
    """Each is checked when it is first needed, so that `make undeploy` asks for no image."""

    env: Mapping[str, str]

    def text(self, name: str) -> str:
        return self.env.get(name, "").strip()

    def get(self, name: str, default: str | None = None) -> str:
        """The message never repeats the value, which may hold a password."""
        value = self.text(name).lower() if name in LOWER_CASE else self.text(name)
        if not value and default is not None:
            return default
        pattern, wanted = PATTERNS[name]
        match = re.fullmatch(pattern, value, re.ASCII)
        if not match:
            raise Refused(f"Set {name} to {wanted}.")
        if PATTERNS[name] is SIZE:  # to Kubernetes, 512m is half a byte
            return match[1] + match[2].upper() + match[3].lower()
        return value

    def pick(self, name: str, known: list[str]) -> list[str]:
        picked = self.text(name).lower().replace(",", " ").split()
        if not set(picked) <= set(known) or (len(picked) > 1 and name != "COMPONENTS"):
            raise Refused(f"{name}={' '.join(picked)!r} is not known. Choose from: {', '.join(known)}.")
        return picked

    @property
    def namespace(self) -> str:
        return self.get("NAMESPACE", "vllm-spyre")

    @property
    def overlay(self) -> str:
        return next(iter(self.pick("OVERLAY", choices("overlays"))), "spyre")

    @property
    def example(self) -> str:
        usual = "smollm2" if self.overlay == "cpu" else "granite-8b"
        return next(iter(self.pick("EXAMPLE", choices("examples"))), usual)

    @property
    def name(self) -> str:
        return self.get("NAME", self.example)

    @property
    def is_own_model(self) -> bool:
        """If so, the default example lends its resources, but not its flags, which suit its own model alone."""
        return bool(self.text("NAME") and self.text("STORAGE_URI") and not self.text("EXAMPLE"))

    @property
    def storage_uri(self) -> str:
        scheme, separator, rest = self.get("STORAGE_URI", "").partition("://")
        if scheme.lower() in ("http", "https") and re.match(r"[^/]*@", rest):
            raise Refused("STORAGE_URI holds a password, which every manifest would show. Use s3:// or pvc://.")
        if scheme.lower() == "https" and re.fullmatch(r"(?i)(huggingface\.co|hf\.co)/[^/]+/[^/]+(/|/tree/.*)?", rest):
            raise Refused("STORAGE_URI is a model's web page. Write it as hf://org/model.")
        return scheme.lower() + separator + rest

    @property
    def components(self) -> set[str]:
        picked = set(self.pick("COMPONENTS", choices("components")))
        if "llm-d" in picked and picked - WITH_LLM_D:
            raise Refused(f"llm-d has its own routing and scaling: leave out {', '.join(sorted(picked - WITH_LLM_D))}.")
        return picked | {"monitoring"} if "keda" in picked else picked

    @property
    def wait_seconds(self) -> int:
        return int(self.get("WAIT", WAIT_SECONDS))

    def require_short_host_name(self) -> None:
        host = f"{self.name}-predictor-{self.namespace}"
        if len(host) > DNS_LABEL_LENGTH:
            raise Refused(
                f"KServe would name a host {host}, which is longer than {DNS_LABEL_LENGTH} characters. "
                f"Shorten NAME or NAMESPACE by {len(host) - DNS_LABEL_LENGTH}."
            )
