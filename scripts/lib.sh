# shellcheck shell=bash
# Helpers for the scripts and the system suites. Source it from bash:
#
#   . "$(dirname "$0")/lib.sh"
#
# They log to stderr, so that a caller's stdout stays its own.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CPUCACHE_CACHE=${CPUCACHE_CACHE:-$HOME/.cache/cpucache}
export ROOT CPUCACHE_CACHE

log() { printf '%s\n' "$*" >&2; }

die() {
    log "error: $*"
    exit 1
}

# `set -e` would end a script without a word.
set -o errtrace
trap '((BASH_SUBSHELL)) || log "error: ${BASH_SOURCE[0]#"$ROOT"/}:$LINENO: this failed: $BASH_COMMAND"' ERR

# sudo would replace PATH, which leads to the user's Rust toolchain. A user's own often lacks the administrator's tools.
SUDO=(sudo --preserve-env "PATH=$PATH:/usr/sbin:/sbin")

as_root() {
    if ((EUID == 0)); then "$@"; else "${SUDO[@]}" "$@"; fi
}

# exec_cargo run|test ARGUMENT...: become Cargo, which builds as this user and runs what it built as root.
exec_cargo() {
    local runner=()
    command -v cargo >/dev/null || die "cargo is not on PATH: install Rust 1.95 or later with rustup"
    command -v cc >/dev/null || apt_install gcc libc6-dev
    ((EUID == 0)) || runner=(--config "target.'cfg(unix)'.runner = [$(printf "'''%s'''," "${SUDO[@]}")]")
    exec cargo "$1" "${runner[@]}" --locked --manifest-path "$ROOT/Cargo.toml" "${@:2}"
}

# cargo_build ARGUMENT...: build, and keep Cargo's messages for `executable`.
cargo_build() {
    apt_install jq
    CARGO_MESSAGES=$(cargo build --quiet --manifest-path "$ROOT/Cargo.toml" --message-format json-render-diagnostics "$@")
}

# executable KIND NAME: the path of a target of the last `cargo_build`.
executable() {
    jq -r --arg kind "$1" --arg name "$2" \
        'select(.target.kind[0] == $kind and .target.name == $name).executable // empty' <<<"$CARGO_MESSAGES"
}

# build_workload FILE: the tests' workload, as a static program for this machine.
build_workload() {
    rustc --edition 2024 -O -C target-feature=+crt-static -C strip=debuginfo -o "$1" "$ROOT/exporter/tests/workload/main.rs"
}

fetch() { curl --fail-with-body --silent --show-error --max-time 60 "$@"; }

# wait_for SECONDS COMMAND...: retry until COMMAND succeeds. On a timeout, show its last output and return 1.
wait_for() {
    local seconds=$1 deadline=$((SECONDS + $1)) output
    shift
    until output=$("$@" 2>&1); do
        if ((SECONDS >= deadline)); then
            log "gave up after $seconds s waiting for: $*"
            log "$output"
            return 1
        fi
        sleep 0.25
    done
}

# locked NAME COMMAND...: run COMMAND in a subshell, one holder of NAME at a time.
locked() (
    mkdir -p "$CPUCACHE_CACHE/locks"
    exec {lock}>"$CPUCACHE_CACHE/locks/${1//\//-}"
    flock --timeout 1800 "$lock" || die "another script has held the lock on $1 for half an hour"
    "${@:2}"
)

# cached NAME COMMAND...: make $CPUCACHE_CACHE/NAME once, by running COMMAND in that folder, emptied first.
# Concurrent callers wait for the first. An attempt that fails or is interrupted is made again next time.
# COMMAND runs under `set -e`, which bash ignores below an `if`, `&&` or `||`: call this as a plain statement.
cached() {
    [ ! -e "$CPUCACHE_CACHE/$1/.complete" ] || return 0
    locked "$1" fill_cache "$@"
    [ -e "$CPUCACHE_CACHE/$1/.complete" ] || die "could not prepare $CPUCACHE_CACHE/$1"
}

fill_cache() {
    local folder=$CPUCACHE_CACHE/$1
    set -e
    [ ! -e "$folder/.complete" ] || return 0
    log "preparing $folder"
    rm -rf "$folder"
    mkdir -p "$folder"
    cd "$folder"
    "${@:2}" >&2
    touch "$folder/.complete"
}

# apt_install PACKAGE...: install those that are missing.
apt_install() {
    local package missing=()
    for package; do
        [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    ((${#missing[@]} == 0)) || locked apt apt_update_and_install "${missing[@]}" >&2
}

apt_update_and_install() {
    command -v apt-get >/dev/null || die "install what Debian packages as: $*"
    log "installing $*"
    # One unreachable third-party source fails the update; the install says if that mattered.
    as_root apt-get -qq update || true
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq -y -o DPkg::Lock::Timeout=600 install --no-install-recommends "$@" >/dev/null
}

# The Debian archive that this machine uses. On another distribution, set DEBIAN_MIRROR.
debian_mirror() {
    local mirror=${DEBIAN_MIRROR:-}
    # shellcheck disable=SC2016 # apt expands it
    [ -n "$mirror" ] || mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p)
    [ -n "$mirror" ] || die "apt knows no Debian archive here: set DEBIAN_MIRROR to the address of one"
    echo "${mirror%/}"
}

# debian_apt SUITE ARCH COMMAND...: run apt-get or apt-cache against another suite or architecture.
# The system's own apt state is untouched.
debian_apt() {
    local name=debian/$1-$2
    # Archives drop superseded packages, so a list from yesterday may name files that are gone.
    find "$CPUCACHE_CACHE/$name/.complete" -mmin +1440 -delete 2>/dev/null || true
    cached "$name" debian_fetch_lists "$1" "$2"
    APT_CONFIG=$CPUCACHE_CACHE/$name/apt.conf "${@:3}"
}

debian_fetch_lists() {
    local suite=$1 arch=$2 mirror source
    apt_install debian-archive-keyring
    mirror=$(debian_mirror)
    [[ $suite != *-security ]] || mirror+=-security
    mkdir -p lists/partial cache/archives/partial empty
    touch status
    # Backports depend on their base suite.
    for source in "$suite" "${suite%-backports}"; do
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $source main"
    done | uniq >sources.list
    cat >apt.conf <<CONF
Dir::State::lists "$PWD/lists";
Dir::State::status "$PWD/status";
Dir::Cache "$PWD/cache";
Dir::Etc::sourcelist "$PWD/sources.list";
Dir::Etc::sourceparts "$PWD/empty";
APT::Architecture "$arch";
APT::Architectures { "$arch"; };
APT::Default-Release "$suite";
APT::Sandbox::User "root";
CONF
    APT_CONFIG=$PWD/apt.conf apt-get -qq update --error-on=any
}

# debian_unpack SUITE ARCH PACKAGE...: unpack packages, without their dependencies, into the current folder.
debian_unpack() {
    debian_apt "$1" "$2" apt-get -qq download "${@:3}" >&2
    unpack_archives
}

# debian_unpack_program SUITE PACKAGE PROGRAM: unpack an amd64 package and its dependencies into the current folder,
# and write ./PROGRAM, which runs the program with those libraries.
debian_unpack_program() {
    mkdir partial
    debian_apt "$1" amd64 apt-get -qq -y -d -o "Dir::Cache::archives=$PWD" --no-install-recommends install "$2"
    unpack_archives
    cat >"$3" <<SCRIPT
#!/bin/sh
libraries='$PWD/usr/lib/x86_64-linux-gnu'
exec "\$libraries/ld-linux-x86-64.so.2" --library-path "\$libraries" '$PWD/usr/bin/$3' "\$@"
SCRIPT
    chmod +x "$3"
}

unpack_archives() {
    local archive
    for archive in ./*.deb; do
        dpkg-deb --extract "$archive" .
        rm "$archive"
    done
}

# conda_unpack [OPTION...] PACKAGE...: install conda-forge packages into ./env.
conda_unpack() {
    command -v micromamba >/dev/null ||
        die "micromamba is needed to fetch $* from conda-forge: install it and put it on PATH"
    locked conda micromamba create --yes --quiet --prefix "$PWD/env" --channel conda-forge "$@" >&2
}

# rust_source: give the toolchain the standard library's source, which `cargo -Zbuild-std` needs.
rust_source() { locked rust-source install_rust_source "$(rustc --print sysroot)/lib/rustlib"; }

install_rust_source() {
    local version
    if [ -d "$1/src/rust/library" ] || rustup component add rust-src >&2; then return; fi
    version=$(rustc --version | cut -d' ' -f2)
    cached "rust-src-$version" conda_unpack --no-deps "rust-src=$version"
    cp -r "$CPUCACHE_CACHE/rust-src-$version/env/lib/rustlib/src" "$1"
}
