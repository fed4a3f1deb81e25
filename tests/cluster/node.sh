#!/usr/bin/env bash
# Starts a one-node Kubernetes in $CLUSTER_DIR, then runs its arguments. launch.py gives it namespaces of its own.
set -euo pipefail
[ $$ = 1 ] || { echo "Run this through: make test-cluster" >&2 && exit 1; }
cd "$CLUSTER_DIR"
node_ip=10.89.0.1

start() { "$@" >"$1.log" 2>&1 & }
await() {
  for _ in $(seq 240); do
    "$@" >await.log 2>&1 && return
    sleep 0.5
  done
  echo "Never succeeded: $*" >&2
  tail -n 15 ./*.log >&2
  return 1
}

for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
# The kubelet writes these unless they have its values already, and they hold for the whole machine.
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
  copy=$(mktemp -p /run)
  echo "${setting#*=}" >"$copy"
  mount --bind "$copy" "/proc/sys/${setting%=*}"
done
ip link set lo up
ip link add cni0 type bridge
ip address add $node_ip/24 dev cni0
ip link set cni0 up

openssl genrsa -out accounts.key 2048 2>/dev/null
openssl req -x509 -newkey rsa:2048 -nodes -subj /O=system:masters/CN=api -keyout client.key -out client.crt 2>/dev/null
# For the webhook, the private hub and store, and llm-d's pods. It is its own CA.
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout test.key -out test.crt \
  -addext subjectAltName=DNS:hub.test,DNS:s3.test,IP:127.0.0.1 2>/dev/null
token=$(openssl rand -hex 16)
echo "$token,admin,1,system:masters" >tokens.csv
mkdir cni
cat >kubeconfig <<EOF
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", certificate-authority: $PWD/certs/apiserver.crt}}]
users: [{name: test, user: {token: "$token"}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
EOF
cat >cni/10.conflist <<EOF
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
  "ipam": {"type": "host-local", "subnet": "${node_ip%.*}.0/24", "dataDir": "/run/ipam"}}]}
EOF
cat >containerd.toml <<EOF
version = 2
root = "$PWD/containerd"
[plugins."io.containerd.internal.v1.opt"]
path = "$PWD/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE"
restrict_oom_score_adj = true
cni = {bin_dir = "${CNI_DIR:-/usr/lib/cni}", conf_dir = "$PWD/cni"}
EOF
cat >scheduler.yaml <<EOF
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: $KUBECONFIG}
leaderElection: {leaderElect: false}
profiles: [{schedulerName: default-scheduler}, {schedulerName: spyre-scheduler}]
EOF
cat >kubelet.yaml <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: $node_ip
authentication: {x509: {clientCAFile: $PWD/client.crt}}
volumePluginDir: /run/volume-plugins
# The rest keeps it from managing the machine.
cgroupDriver: cgroupfs
cgroupsPerQOS: false
# With no cgroup for a pod, kubelet 1.34 now and then panics over a resize that nobody asked for.
featureGates: {InPlacePodVerticalScaling: false}
enforceNodeAllocatable: []
evictionHard: {memory.available: 100Mi}
failSwapOn: false
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
maxOpenFiles: 20000
oomScoreAdj: 0
resolvConf: ""
EOF

etcd=http://127.0.0.1:2379
start etcd --data-dir /run/etcd --listen-client-urls $etcd --advertise-client-urls $etcd
start containerd --config containerd.toml
start kube-apiserver --etcd-servers=$etcd --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
  --endpoint-reconciler-type=none --cert-dir=certs --token-auth-file=tokens.csv --authorization-mode=RBAC \
  --service-account-{key,signing-key}-file=accounts.key --service-account-issuer=https://localhost \
  --service-cluster-ip-range=10.96.0.0/24 --disable-admission-plugins=ServiceAccount \
  --kubelet-preferred-address-types=InternalIP --kubelet-client-{certificate=client.crt,key=client.key}
await ctr version
ctr --namespace k8s.io images import images.tar >import.log
rm images.tar
await kubectl get --raw /readyz

start kube-scheduler --config scheduler.yaml --secure-port=0
start kube-controller-manager --kubeconfig "$KUBECONFIG" --secure-port=0 --leader-elect=false \
  --flex-volume-plugin-dir=/run/volume-plugins --service-account-private-key-file=accounts.key
start kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --hostname-override node --node-ip $node_ip
await kubectl wait --for=condition=Ready node/node
# What the Spyre device plugin would advertise.
kubectl patch node node --subresource=status --type=merge --patch '{"status":{"capacity":{"ibm.com/spyre_pf":"4"}}}'

cd "$OLDPWD"
"$TEST_PYTHON" -m tests.cluster.stores >"$CLUSTER_DIR/stores.log" 2>&1 &
"$TEST_PYTHON" -m tests.cluster.kserve >"$CLUSTER_DIR/kserve.log" 2>&1 &
(cd "$CLUSTER_DIR" && await test -e kserve.ready)
"$@"
