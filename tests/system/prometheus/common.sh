# shellcheck shell=bash
# What the Prometheus and OTLP suites share. They run in scripts/sandbox, which ends all that they start.

# shellcheck source=scripts/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../../scripts/lib.sh"

FAULTS=100000

# run_sandboxed: run this suite again, with the argument `--sandboxed`.
run_sandboxed() {
    CPUCACHE_BIN=$(realpath "${CPUCACHE_BIN:?set it to the path of cpucache}")
    apt_install curl jq openssl
    CPUCACHE_WORKLOAD=$(mktemp)
    export CPUCACHE_WORKLOAD
    trap 'rm "$CPUCACHE_WORKLOAD"' EXIT
    build_workload "$CPUCACHE_WORKLOAD"
    "$ROOT/scripts/sandbox" --pid-namespace --deadline 600 "$(realpath "$0")" --sandboxed
}

# Makes the scratch folder current, with the workload as ./known and a configuration that fills the cache families.
enter_scratch() {
    cd "$SCRATCH" || exit
    cp "$CPUCACHE_WORKLOAD" known
    cat >config.yaml <<'YAML'
targets: [{name: "{{comm}}", exe: known}]
events: [minor-faults]
# The answers must be exact, even on a machine whose counters are slow to read.
overhead_budget: off
cache_events:
  l1: {access: page-faults, miss: major-faults}
YAML
}

# Makes ca.crt, and a certificate and key each for `server` and `client`.
make_certificates() {
    local name new=(openssl req -x509 -newkey rsa:2048 -noenc -days 1)
    "${new[@]}" -subj /CN=ca -keyout ca.key -out ca.crt
    for name in server client; do
        "${new[@]}" -subj "/CN=$name" -keyout "$name.key" -out "$name.crt" -CA ca.crt -CAkey ca.key \
            -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:127.0.0.1,DNS:$name"
    done
} 2>openssl.txt

# start_exporter PORT [ARGUMENT...]: leaves its pid in $!.
start_exporter() {
    "$CPUCACHE_BIN" serve --config config.yaml --web.listen-address "127.0.0.1:$1" "${@:2}" 2>"cpucache-$1.log" &
    wait_for 60 grep -q 'listening on' "cpucache-$1.log"
}

# Starts the process $known_pid, which takes $FAULTS page faults, and one whose name needs escaping. Both then sleep.
start_known_processes() {
    ./known touch "$FAULTS" report sleep 3600000 >known.report &
    # shellcheck disable=SC2034 # for the suites
    known_pid=$!
    ./known rename 'a"b\c%0A%FF' report sleep 3600000 >odd.report &
    wait_for 60 test -s known.report -a -s odd.report
}

# query URL PROMQL: print the result's series.
query() {
    fetch "$1/api/v1/query" -d nocache=1 --data-urlencode "query=$2" | jq .data.result
}

# returns URL PROMQL FILTER: whether the jq FILTER holds for the values.
returns() {
    query "$1" "$2" | tee /dev/stderr | jq -e "map(.value[1] | tonumber) | $3"
}
