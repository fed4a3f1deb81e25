"""`make test-cluster` and `make cluster-up`: fetch what needs the network, then start a throwaway Kubernetes."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from manifests.deploy.platforms import RELEASES
from tests.cluster.kserve.releases import crd_folder
from tests.cluster.stores import PUBLIC_HUB
from tests.image.support import CHAT_MODEL, ROOT, STAND_IN, copy_model, image, run, stand_ins

PROGRAMS = (
    "catatonit containerd ctr curl etcd ip kube-apiserver kube-controller-manager kube-scheduler kubectl kubelet "
    "nsenter openssl podman promtool runc unshare"
)
CHECKS = [f"tests/cluster/check_{name}.py" for name in ("dashboard", "releases", "deploy", "serving")]
SMALL_IMAGES = ("echo", "initializer", "modelcar")
SHELL = ROOT / "build/cluster-shell"
# The cluster has no way out, and nothing of this machine's may stand in for what a test gives.
NOT_INHERITED = re.compile(r"HF_TOKEN$|HF_ENDPOINT$|AWS_|MAKE|MFLAGS$|PLATFORM$|.*_PROXY$", re.IGNORECASE)


def save_images(work):
    """Return the server's image. SERVER_IMAGE names one that is built already."""
    catatonit = Path(shutil.which("catatonit")).resolve()
    run("tar", "-cf", work / "pause.tar", "-C", catatonit.parent, catatonit.name)
    run("podman", "import", '--change=ENTRYPOINT ["/catatonit", "-P"]', work / "pause.tar", f"{STAND_IN}:pause")
    server = os.environ.get("SERVER_IMAGE", "").strip()
    if not server:
        stand_ins()
        server = image("Containerfile.spyre")
    for name in SMALL_IMAGES:
        build = ["container/image.sh", "tests/cluster/images/Containerfile", "--quiet", "--target", name]
        run(*build, "--tag", f"{STAND_IN}:{name}", PREFETCH="", BASE_IMAGE="", BUILD_IMAGE="")
    tags = [server, *(f"{STAND_IN}:{name}" for name in ("pause", *SMALL_IMAGES))]
    run("podman", "save", "--multi-image-archive", f"--output={work}/images.tar", *tags)
    return server


def fill_hub(models):
    for name in {CHAT_MODEL, *os.environ.get("MODELS", "").replace(",", " ").split()}:
        copy_model(name, models / name)
    shutil.copytree(models / CHAT_MODEL, models / "private/chat", copy_function=os.link)
    os.truncate(shutil.copytree(models / CHAT_MODEL, models / "example/truncated") / "model.safetensors", 1 << 20)
    (models / "example/stub").mkdir()
    (models / "example/stub/config.json").write_text("{}")


def write_shell(pid, variables):
    removed = " ".join(f"--unset={name}" for name in os.environ if NOT_INHERITED.match(name))
    settings = shlex.join(f"{name}={value}" for name, value in variables.items())
    SHELL.parent.mkdir(exist_ok=True)
    inside = f"/proc/{pid}/ns"
    enter = f"nsenter --net={inside}/net --mount={inside}/mnt --pid={inside}/pid_for_children"
    SHELL.write_text(f'#!/bin/sh\nexec {enter} env --chdir="$PWD" {removed} {settings} "${{@:-bash}}"\n')
    SHELL.chmod(0o755)


def main(arguments):
    if missing := [program for program in PROGRAMS.split() if not shutil.which(program)]:
        return f"Not installed: {', '.join(missing)}. See docs/ci.md."
    if os.geteuid():
        return "A kubelet needs root."
    crds = Path(os.environ.get("CRD_DIR", "").strip() or ROOT / "build/crds").resolve()
    if missing := [name for name in RELEASES if not list(crd_folder(crds, name).glob("serving.kserve.io_*"))]:
        return f"{crds} lacks the CRDs of {', '.join(missing)}. Download those that docs/ci.md lists, and set CRD_DIR."
    release = os.environ.get("PLATFORM", "").strip().lower() or "kserve-0.20"
    if release not in RELEASES:
        return f"Choose PLATFORM from: {', '.join(RELEASES)}."

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with tempfile.TemporaryDirectory(prefix="cluster-") as folder:
        work = Path(folder)
        fill_hub(work / "models")
        variables = {
            "IMAGE": save_images(work),
            "KUBECONFIG": f"{folder}/kubeconfig",
            "KUBECACHEDIR": f"{folder}/kubectl-cache",
            "HF_ENDPOINT": PUBLIC_HUB,
            "CRD_DIR": str(crds),
            "CLUSTER_DIR": folder,
            # The smoke test could not fetch pytest from in there.
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        }
        inherited = {name: value for name, value in os.environ.items() if not NOT_INHERITED.match(name)}
        env = inherited | variables | {"PAUSE": f"{STAND_IN}:pause", "TEST_PYTHON": sys.executable, "RELEASE": release}
        stays = arguments == ["--stay"]
        if stays:
            command = ["sh", "-c", 'echo "The cluster is up until Ctrl-C. Enter it with: $0" && sleep infinity', SHELL]
        else:
            command = [sys.executable, "-m", "pytest", "-v", "--timeout=0", *(arguments or CHECKS)]
        # Every process, mount and address of the cluster ends with these namespaces.
        alone = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        node = subprocess.Popen([*alone, "tests/cluster/node.sh", *command], cwd=ROOT, env=env)
        try:
            if stays:
                write_shell(node.pid, variables)
            return node.wait()
        except KeyboardInterrupt:
            return 130
        finally:
            node.kill()
            node.wait()
            if stays:
                SHELL.unlink()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
