# shellcheck shell=bash
# A real one-node cluster inside scripts/sandbox: etcd, the control plane, containerd and a kubelet.
# There is no kube-proxy and no DNS, and nothing enforces a NetworkPolicy. Logs are in /var/log.

CLUSTER_TOOLS=(etcd helm kubectl kubelet kube-apiserver kube-controller-manager kube-scheduler)
# The first address of the Service range, where pods look for the API server.
NODE_IP=10.99.0.1

background() { "$@" >"/var/log/$1.log" 2>&1 & }

# start_cluster IMAGE_ARCHIVE...
start_cluster() {
    local tool archive
    for tool in "${CLUSTER_TOOLS[@]}"; do PATH=$(dirname "$("$ROOT/scripts/tool" "$tool")"):$PATH; done
    cd "$SCRATCH" || return
    prepare_node
    write_credentials
    write_node_configuration
    background containerd --config containerd.toml
    background etcd --data-dir etcd --unsafe-no-fsync
    start_api_server
    wait_for 60 ctr version
    for archive; do ctr --namespace k8s.io images import "$archive" >/dev/null; done
    wait_for 180 kubectl get --raw /readyz
    background kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false --secure-port=0 \
        --root-ca-file=tls.crt --service-account-private-key-file=tls.key --flex-volume-plugin-dir=plugins
    background kube-scheduler --kubeconfig=kubeconfig --leader-elect=false --secure-port=0
    background kubelet --kubeconfig=kubeconfig --config=kubelet.yaml --node-ip=$NODE_IP
    wait_for 180 kubectl wait --for=condition=Ready node/node1 --timeout=60s
}

start_api_server() {
    background kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=$NODE_IP --secure-port=443 \
        --service-cluster-ip-range=10.99.0.0/24 --tls-cert-file=tls.crt --tls-private-key-file=tls.key \
        --token-auth-file=tokens --authorization-mode=RBAC --kubelet-preferred-address-types=InternalIP \
        --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=tls.crt \
        --service-account-signing-key-file=tls.key
    api_server=$!
}

kill_api_server() {
    kill -KILL "$api_server"
    wait "$api_server" 2>/dev/null || true
}

prepare_node() {
    local setting copy
    ip link add node0 type bridge
    ip address add $NODE_IP/32 dev node0
    ip link set node0 up
    # The kubelet insists on these machine-wide sysctls. It gets private copies, and may write no other.
    for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
        copy=$(mktemp -p .)
        echo "${setting#*=}" >"$copy"
        mount --bind "$copy" "/proc/sys/${setting%=*}"
    done
}

write_credentials() {
    local token
    # The exporter's TLS library refuses a CA's certificate as a server's own.
    openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=node1 -keyout tls.key -out tls.crt \
        -addext "subjectAltName=IP:$NODE_IP,DNS:node1" -addext basicConstraints=critical,CA:FALSE 2>/dev/null
    token=$(openssl rand -hex 16)
    echo "$token,admin,1,system:masters" >tokens
    export KUBECONFIG=$SCRATCH/kubeconfig
    (umask 077 && cat >kubeconfig) <<YAML
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
clusters: [{name: test, cluster: {server: "https://$NODE_IP", certificate-authority: $SCRATCH/tls.crt}}]
users: [{name: admin, user: {token: "$token"}}]
YAML
}

write_node_configuration() {
    mkdir cni static-pods
    cat >cni/pods.conflist <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.99.1.0/24", "routes": [{"dst": "$NODE_IP/32"}]}}]}
JSON
    cat >containerd.toml <<TOML
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/workload:test"
restrict_oom_score_adj = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$SCRATCH/cni" }
TOML
    cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
staticPodPath: $SCRATCH/static-pods
volumePluginDir: $SCRATCH/plugins
protectKernelDefaults: true
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: 20000
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
YAML
}
