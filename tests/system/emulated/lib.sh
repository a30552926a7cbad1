# shellcheck shell=bash
# What the scripts of the emulated machine share.

# shellcheck source=scripts/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../../scripts/lib.sh"

# compile NAME MAIN [RUSTC OPTION...]: print the path of an optimised build of a crate that has no dependencies.
compile() {
    local digest
    digest=$({ cat "$(dirname "$2")"/*.rs "$ROOT/exporter/tests/workload/sys.rs" && echo "${*:3}"; } | sha256sum)
    local folder=emulated/$1-${digest:0:16}
    cached "$folder" rustc --edition 2024 -O -C panic=abort -C codegen-units=1 --crate-name "$1" -o "$1" "${@:2}"
    echo "$CPUCACHE_CACHE/$folder/$1"
}

build_plugin() { compile emulated_pmu "$ROOT/crates/emulated-pmu/src/lib.rs" --crate-type cdylib; }

# build_programs FOLDER [CARGO OPTION...]: put cpucache, perf and the workloads in FOLDER, and build any other targets.
# `executable` then finds those.
build_programs() {
    local static=(-C target-feature=+crt-static) chase workload
    [ "$(uname -m)" = x86_64 ] || die "the guest runs this machine's binaries, so it must be x86-64"
    command -v perf >/dev/null || apt_install linux-perf
    cargo_build --workspace --bin cpucache "${@:2}"
    chase=$(compile chase "$ROOT/exporter/tests/chase/main.rs" "${static[@]}" -g -C force-frame-pointers)
    workload=$(compile workload "$ROOT/exporter/tests/workload/main.rs" "${static[@]}" -C strip=symbols)
    cp "$chase" "$workload" "$(command -v perf)" "$1"
    strip -o "$1/cpucache" "${CPUCACHE_BIN:-$(executable bin cpucache)}"
}
