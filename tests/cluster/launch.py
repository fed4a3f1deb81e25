"""`make test-cluster`: fetch what needs the network, then run check_cluster.py beside a throwaway Kubernetes."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.image.support import CHAT_MODEL, ROOT, copy_model, image, run

PROGRAMS = (
    "catatonit containerd ctr etcd ip kube-apiserver kube-controller-manager kube-scheduler kubectl kubelet "
    "openssl podman promtool runc unshare"
)
PAUSE = "localhost/vllm-spyre-stand-in:pause"


def main():
    if missing := [program for program in PROGRAMS.split() if not shutil.which(program)]:
        return f"Not installed: {', '.join(missing)}. See docs/ci.md."
    if os.geteuid():
        return "A kubelet needs root."
    crds = Path(os.environ.get("CRD_DIR", "").strip() or ROOT / "build/crds").resolve()
    if not list(crds.glob("*.yaml")):
        return f"No CRDs in {crds}. Download those that docs/ci.md lists, and set CRD_DIR."

    with tempfile.TemporaryDirectory(prefix="cluster-") as folder:
        work = Path(folder)
        copy_model(CHAT_MODEL, work / "models" / CHAT_MODEL)
        os.truncate(copy_model(CHAT_MODEL, work / "models/example/truncated") / "model.safetensors", 1 << 20)
        catatonit = Path(shutil.which("catatonit")).resolve()
        run("tar", "-cf", work / "pause.tar", "-C", catatonit.parent, catatonit.name)
        run("podman", "import", '--change=ENTRYPOINT ["/catatonit", "-P"]', work / "pause.tar", PAUSE)
        tag = image("Containerfile.spyre")
        run("podman", "save", "--multi-image-archive", f"--output={work}/images.tar", PAUSE, tag)

        # Every process, mount and address of the cluster ends with these namespaces.
        alone = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        checks = [f"tests/cluster/check_{name}.py" for name in ("dashboard", "cluster")]
        tests = [sys.executable, "-m", "pytest", "-v", "--timeout=0", *checks, *sys.argv[1:]]
        env = os.environ | {"CRD_DIR": str(crds), "CLUSTER_DIR": folder, "IMAGE": tag, "PAUSE": PAUSE}
        return subprocess.run([*alone, "tests/cluster/node.sh", *tests], cwd=ROOT, env=env).returncode


if __name__ == "__main__":
    sys.exit(main())
