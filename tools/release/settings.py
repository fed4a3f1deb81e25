"""What to release, and where to."""

import platform
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from . import Stop


class Image(NamedTuple):
    name: str
    file: str
    overlay: str  # of its manifests


IMAGES = {
    "cpu": Image("vllm-spyre-cpu", "Dockerfile.ubi", "cpu"),
    "spyre": Image("vllm-spyre", "Containerfile.spyre", "spyre"),
}
ARCHES = {"x86_64": "amd64", "amd64": "amd64", "ppc64le": "ppc64le", "s390x": "s390x"}  # -> a registry's name for it


@dataclass(frozen=True)
class Settings:
    registry: str
    key: str
    images: list[Image]
    arches: list[str]
    out: Path


def read(environ: Mapping[str, str]) -> Settings:
    registry = environ.get("REGISTRY", "").strip().lower().removeprefix("https://").rstrip("/")
    if not re.fullmatch(r"(localhost|[a-z0-9-]+(\.[a-z0-9-]+)+)(:[0-9]+)?(/[a-z0-9][a-z0-9._-]*)*", registry):
        raise Stop(f"Set REGISTRY= to a host and a namespace, such as quay.io/you. It is {registry!r}.")
    images = [IMAGES[name] for name in _some_of(environ, "IMAGES", IMAGES, " ".join(IMAGES))]
    arches = dict.fromkeys(ARCHES[name] for name in _some_of(environ, "ARCHES", ARCHES, platform.machine()))
    if images[1:] and (environ.get("BASE_IMAGE") or environ.get("BUILD_IMAGE") or environ.get("PREFETCH")):
        raise Stop("BASE_IMAGE, BUILD_IMAGE and PREFETCH fit one image. Set IMAGES=cpu or IMAGES=spyre.")
    out = Path(environ.get("ARTIFACT_DIR") or "artifacts", "release").resolve()
    return Settings(registry, _key(environ), images, list(arches), out)


def _key(environ: Mapping[str, str]) -> str:
    key = environ.get("COSIGN_KEY", "").strip()
    if "://" in key:  # in a key service
        return key
    if "\n" in key or not Path(key).expanduser().is_file():  # it may be the key itself, so it is not shown
        raise Stop("COSIGN_KEY names no file and no KMS address. `cosign generate-key-pair` makes a private key.")
    return str(Path(key).expanduser().resolve())


def _some_of(environ: Mapping[str, str], name: str, choices: Collection[str], default: str) -> list[str]:
    chosen = environ.get(name, "").lower().replace(",", " ").split() or default.split()
    if unknown := [word for word in chosen if word not in choices]:
        raise Stop(f"{name} has {unknown[0]!r}. Choose from {', '.join(choices)}.")
    return list(dict.fromkeys(chosen))
