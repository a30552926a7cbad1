# shellcheck shell=sh
# What the scripts beside this one share. A guest has no bash.

FAULTS=20000
ADDRESS=http://127.0.0.1:10164

fail() {
    echo "error: $*" >&2
    exit 1
}

# expect WHAT SEEN EXPECTED
expect() { [ "$2" = "$3" ] || fail "$1 is '$2', not '$3'"; }

eventually() {
    for _ in $(seq 240); do
        if seen=$("$@" 2>&1); then return; fi
        sleep 0.5
    done
    fail "gave up waiting for: $*: $seen"
}

has_counted() {
    faults=$(wget -q -O - $ADDRESS/metrics | sed -n "s/^cpucache_target_page_faults_total{target=\"$1\"} //p")
    echo "${faults:=0}"
    [ "$faults" -ge $FAULTS ]
}

# count NAME [TARGET]: the exporter on the default port charges a new process of that name with the page faults that it
# takes, in the target of the same name unless another is given.
count() {
    eventually wget -q -O /dev/null $ADDRESS/readyz
    workload rename "$1" touch $FAULTS
    eventually has_counted "${2:-$1}"
    echo "${2:-$1} took $FAULTS page faults, and $seen were counted"
    [ "$seen" -le $((FAULTS * 101 / 100)) ] || fail "that is over 1% too many"
}
