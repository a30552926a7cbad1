//! What the black-box tests share: a running exporter, its output, a workload and scratch cgroups.
//!
//! ```ignore
//! let program = Program::new();
//! let Some(exporter) = Exporter::start(&format!("targets: [{{name: t, comm: {program}}}]")) else { return };
//! let usage = program.start().run("touch 5000");
//! assert_near(exporter.scrape().target("page_faults_total", "t"), usage.faults, 0.01);
//! ```

#![allow(dead_code, unused_imports)]

mod cgroup;
mod exporter;
mod namespace;
mod scrape;
mod workload;

use std::io::{self, Write};
use std::process::{self, Command, Output};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

pub use cgroup::{Cgroup, Hierarchy};
pub use exporter::{Exporter, Launch, http};
pub use namespace::PidNamespace;
pub use rustix::process::Signal;
pub use scrape::{Sample, Scrape};
pub use workload::{Program, UNSEEN_FAULTS_PER_EXEC, Usage, Workload};

/// Long enough for a loaded machine. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// The binary under test: `$CPUCACHE_BIN`, or the one that cargo built.
pub fn binary() -> String {
    env::var("CPUCACHE_BIN").unwrap_or_else(|_| env!("CARGO_BIN_EXE_cpucache").to_owned())
}

pub fn cpucache() -> Command {
    isolated(&binary())
}

/// A command that inherits none of the variables that configure cpucache.
pub fn isolated(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        if ["OTEL_", "KUBE", "CPUCACHE_NODE"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

/// The standard output of a command that must have succeeded.
#[track_caller]
pub fn stdout_of(output: Output) -> String {
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The standard error of a command that must have failed, and not by a panic or a signal.
#[track_caller]
pub fn refusal_of(output: Output) -> String {
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(1..=100)), "{}: {message}", output.status);
    message
}

/// Announces a skip on the real standard error, which the harness does not capture.
pub fn skip(reason: &str) {
    let line = format!("SKIPPED {}: {reason}\n", thread::current().name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Whether this test may load eBPF programs. If not, it announces a skip.
pub fn privileged() -> bool {
    use rustix::thread::{CapabilitySet, capabilities};
    let held = rustix::process::geteuid().is_root()
        && capabilities(None).unwrap().effective.contains(CapabilitySet::SYS_ADMIN);
    if !held {
        skip("needs root");
    }
    held
}

/// Whether a program is on the PATH. If not, it announces a skip.
pub fn installed(program: &str) -> bool {
    let found = env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(program).is_file());
    if !found {
        skip(&format!("needs `{program}`"));
    }
    found
}

/// A name that no other test on this machine uses, and that leaves room in the 15 bytes of a `comm`.
pub fn unique_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("w{:x}n{:03x}", process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    poll(attempt).unwrap_or_else(|| panic!("gave up waiting for {what}"))
}

fn poll<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            None if Instant::now() < deadline => thread::sleep(Duration::from_millis(10)),
            outcome => return outcome,
        }
    }
}

/// Asserts that `actual` is within a share of `expected`: 0.01 for 1%.
#[track_caller]
pub fn assert_near(actual: f64, expected: f64, share: f64) {
    assert!((actual - expected).abs() <= expected * share, "{actual} is not within {}% of {expected}", share * 100.0);
}

/// The configuration with no overhead budget.
pub fn exact(config: &str) -> String {
    format!("{config}\noverhead_budget: off\n")
}

/// The highest CPU on which this test may run.
pub fn last_cpu() -> usize {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    (0..rustix::thread::CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).unwrap()
}
