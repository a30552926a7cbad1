//! What the black-box tests share: a running exporter, its output, a workload and scratch cgroups.
//!
//! ```ignore
//! let program = Program::new();
//! let Some(exporter) = Exporter::exact(&format!("targets: [{{name: t, comm: {program}}}]")) else { return };
//! let usage = program.start().run("touch 5000");
//! let scrape = exporter.scrape();
//! scrape.assert_faults(scrape.faults("t"), near(usage.faults, 0.01));
//! ```
//!
//! No test may wait without a limit. Start commands through [`Run`], and wait for anything else with [`eventually`].

#![allow(dead_code, unused_imports)]

mod cgroup;
mod exporter;
mod namespace;
mod repeat;
mod running;
mod scrape;
mod skip;
mod workload;

use std::ops::RangeInclusive;
use std::process::{self, Command, Output};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use procfs::{CurrentSI, KernelStats};

pub use cgroup::{Cgroup, Hierarchy};
pub use exporter::{Exporter, Launch, http};
pub use namespace::PidNamespace;
pub use running::{Run, Running};
pub use rustix::process::Signal;
pub use scrape::{Sample, Scrape};
pub use skip::{installed, skip};
pub use workload::{Program, Usage, Workload};

pub const NOBODY: u32 = 65_534;

/// Whether `CPUCACHE_STRESS=long` asks for the tests that take minutes.
pub fn is_long() -> bool {
    env::var("CPUCACHE_STRESS").is_ok_and(|length| length == "long")
}

/// The limit on every wait. It is long enough for a loaded machine, so only a failing test waits this long.
pub fn patience() -> Duration {
    Duration::from_secs(if is_long() { 1000 } else { 100 })
}

/// The binary under test: `$CPUCACHE_BIN`, or the one that cargo built.
pub fn binary() -> String {
    env::var("CPUCACHE_BIN").unwrap_or_else(|_| env!("CARGO_BIN_EXE_cpucache").to_owned())
}

pub fn cpucache() -> Command {
    isolated(&binary())
}

/// A command that inherits none of the variables that configure cpucache.
pub fn isolated(program: &str) -> Command {
    const PREFIXES: [&str; 5] = [
        "OTEL_",
        "KUBE",
        "CPUCACHE_NODE",
        "CPUCACHE_LOG",
        "CACHE_PROFILER_",
    ];
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        if PREFIXES
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            command.env_remove(name);
        }
    }
    command
}

/// The standard output of a command that must have succeeded.
#[track_caller]
pub fn stdout_of(output: Output) -> String {
    assert!(
        output.status.success(),
        "{}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// The standard error of a command that must have failed, and not by a panic or a signal.
#[track_caller]
pub fn refusal_of(output: Output) -> String {
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(
        matches!(output.status.code(), Some(1..=100)),
        "{}: {message}",
        output.status
    );
    message
}

/// Whether this test may load eBPF programs. If not, it announces a skip.
pub fn privileged() -> bool {
    use rustix::thread::{CapabilitySet, capabilities};
    let held = rustix::process::geteuid().is_root()
        && capabilities(None)
            .unwrap()
            .effective
            .contains(CapabilitySet::SYS_ADMIN);
    if !held {
        skip("needs root");
    }
    held
}

/// A name that no other test on this machine uses, and that leaves room in the 15 bytes of a `comm`.
pub fn unique_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!(
        "w{:x}n{:03x}",
        process::id(),
        NEXT.fetch_add(1, Ordering::Relaxed)
    )
}

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    poll(attempt).unwrap_or_else(|| panic!("gave up waiting for {what}"))
}

fn poll<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + patience();
    loop {
        match attempt() {
            None if Instant::now() < deadline => thread::sleep(Duration::from_millis(10)),
            outcome => return outcome,
        }
    }
}

/// The values within a share of `expected`: 0.01 for 1%.
pub fn near(expected: f64, share: f64) -> RangeInclusive<f64> {
    expected * (1.0 - share)..=expected * (1.0 + share)
}

#[track_caller]
pub fn assert_near(actual: f64, expected: f64, share: f64) {
    assert!(
        near(expected, share).contains(&actual),
        "{actual} is not within {}% of {expected}",
        share * 100.0
    );
}

/// The configuration with no overhead budget.
pub fn exact(config: &str) -> String {
    format!("{config}\noverhead_budget: off\n")
}

/// What interrupts and a hypervisor have taken from all CPUs. A clock counts that, and the scheduler leaves it out.
pub fn stolen_seconds() -> f64 {
    let time = KernelStats::current().unwrap().total;
    [time.steal_ms(), time.irq_ms(), time.softirq_ms()]
        .into_iter()
        .flatten()
        .sum::<u64>() as f64
        / 1e3
}

/// The highest CPU on which this test may run.
pub fn last_cpu() -> usize {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    (0..rustix::thread::CpuSet::MAX_CPU)
        .rfind(|&cpu| allowed.is_set(cpu))
        .unwrap()
}
