"""Build, push and sign. A version's tag appears last, so it never names an image that is unsigned."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from . import ROOT, Stop, output, run, version
from .settings import ARCHES, Image, Settings

# By default cosign would write the image's name to Sigstore's public log.
UNLOGGED = ("--yes", "--use-signing-config=false", "--tlog-upload=false")
# A registry may answer for a repository that it lacks as it does for one that is private.
ABSENT = "manifest unknown|name unknown|not found|unauthorized|denied"


def release(settings: Settings) -> None:
    _require_ready()
    number, commit = version.read(ROOT), output("git", "rev-parse", "HEAD").strip()
    repositories = {image: f"{settings.registry}/{image.name}" for image in settings.images}
    for repository in repositories.values():
        _require_new(f"{repository}:{number}")
    settings.out.mkdir(parents=True, exist_ok=True)
    try:
        (settings.out / "cosign.pub").write_text(output("cosign", "public-key", f"--key={settings.key}"))
    except Stop:
        raise Stop("cosign cannot open COSIGN_KEY. Check the key and its password.") from None

    lists = {image: _build(image, settings.arches, commit) for image in settings.images}
    signed = {}
    for image, repository in repositories.items():
        signed[image] = _push(lists[image], f"{repository}:git-{commit}", settings.out)
        pinned = f"{repository}@{signed[image]}"
        run("cosign", "sign", f"--key={settings.key}", *UNLOGGED, "--recursive", pinned)
        _attach_sboms(image, pinned, commit, settings)
        manifests = output(sys.executable, "-m", "manifests.deploy", "render", IMAGE=pinned, OVERLAY=image.overlay)
        (settings.out / f"{image.name}.yaml").write_text(manifests)
        (settings.out / f"{image.name}.image").write_text(f"{pinned}\n")
    for image, repository in repositories.items():
        digest = _push(lists[image], f"{repository}:{number}", settings.out)
        if digest != signed[image]:
            raise Stop(f"{repository}:{number} is {digest}, which is not what was signed. Remove that tag.")
        print(f"Released {repository}:{number}@{digest}")


def _require_ready() -> None:
    for tool in ("git", "podman", "cosign", "syft", "kubectl"):
        if not shutil.which(tool):
            raise Stop(f"{tool} is needed.")
    if changes := output("git", "status", "--porcelain", "--untracked-files=normal").splitlines():
        raise Stop(f"A release is built from a clean tree, and {changes[0][3:]} is not committed.")
    version.require_agreement(ROOT)


def _require_new(tag: str) -> None:
    done = subprocess.run(["podman", "manifest", "inspect", tag], capture_output=True, text=True)
    if done.returncode == 0:
        raise Stop(f"{tag} exists already. Run: make version VERSION=X.Y.Z")
    if not re.search(ABSENT, done.stderr):
        raise Stop(f"The registry did not say whether it has {tag} already: {done.stderr.strip()}")


def _local(image: Image, commit: str, arch: str = "list") -> str:
    return f"localhost/{image.name}-release:{commit}-{arch}"


def _build(image: Image, arches: list[str], commit: str) -> str:
    """Return the name of a local manifest list."""
    name = _local(image, commit)
    subprocess.run(["podman", "manifest", "rm", name], capture_output=True)  # left by a try that failed
    run("podman", "manifest", "create", name)
    for arch in arches:
        built = _local(image, commit, arch)
        run("container/image.sh", image.file, f"--platform=linux/{arch}", f"--tag={built}")
        # Given a base for another processor, podman only warns.
        machine = output("podman", "run", "--rm", "--network=none", "--entrypoint=uname", built, "-m").strip()
        if ARCHES.get(machine) != arch:
            raise Stop(f"The image for {arch} holds programs for {machine}. Its base has no build for {arch}.")
        run("podman", "manifest", "add", name, f"containers-storage:{built}")
    return name


def _push(name: str, tag: str, folder: Path) -> str:
    """Return the list's digest in the registry."""
    file = folder / "digest"
    run("podman", "manifest", "push", "--quiet", "--all", f"--digestfile={file}", name, f"docker://{tag}")
    digest = file.read_text().strip()
    file.unlink()
    return digest


def _attach_sboms(image: Image, pinned: str, commit: str, settings: Settings) -> None:
    """Each processor's image has its own."""
    for entry in json.loads(output("podman", "manifest", "inspect", pinned))["manifests"]:
        arch = entry["platform"]["architecture"]
        sbom, subject = settings.out / f"{image.name}-{arch}.spdx.json", f"{pinned.split('@')[0]}@{entry['digest']}"
        run("container/sbom.sh", _local(image, commit, arch), sbom)
        run("cosign", "attest", f"--key={settings.key}", *UNLOGGED, "--type=spdxjson", f"--predicate={sbom}", subject)
