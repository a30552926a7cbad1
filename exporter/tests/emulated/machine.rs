//! The machines that tests run on, described as `tests/system/emulated/boot` takes them.
//!
//! Any description will do, but each distinct one costs a boot.

#![allow(dead_code, reason = "it is there for any test that needs it")]

use std::io::{self, Write};
use std::{env, fs, thread};

use crate::support::is_long;

pub const SKYLAKE: &str = "skylake,linux=5.10";
pub const ICE_LAKE: &str = "icelake,watchdog=off";
pub const SAPPHIRE_RAPIDS: &str = "sapphirerapids";
/// CPU 0 is a performance core, and CPU 1 an efficient one.
pub const ALDER_LAKE: &str = "alderlake,watchdog=off";
pub const ZEN2: &str = "zen2,linux=5.10,watchdog=off";
pub const ZEN4: &str = "zen4";
pub const EVERY_CPU: &[&str] = &[SKYLAKE, ICE_LAKE, SAPPHIRE_RAPIDS, ALDER_LAKE, ZEN2, ZEN4];

/// Whether the test is to run here. On the host, it tells the script to boot these machines for the test.
pub fn runs_on(machines: &[&str]) -> bool {
    if env::var_os("CPUCACHE_LIST_MACHINES").is_none() {
        return machines.contains(&this_machine().as_str());
    }
    let test = thread::current();
    for machine in machines {
        let line = format!("NEEDS {machine} {}\n", test.name().unwrap());
        io::stderr().write_all(line.as_bytes()).unwrap();
    }
    false
}

/// The same, but only with `CPUCACHE_STRESS=long`. Loading the eBPF programs is too slow here for CI to do it often.
pub fn long_runs_on(machines: &[&str]) -> bool {
    is_long() && runs_on(machines)
}

pub fn this_machine() -> String {
    let command_line = fs::read_to_string("/proc/cmdline").unwrap();
    let mut words = command_line.split_whitespace();
    words
        .find_map(|word| word.strip_prefix("cpucache.machine="))
        .expect("run this through tests/system/emulated/run")
        .to_owned()
}

/// cgroup v2 gives its cgroups the perf_event controller only once some other is enabled, as any init system does.
pub fn enable_cgroup_events() {
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+pids").unwrap();
}

pub fn is_amd() -> bool {
    this_machine().starts_with("zen")
}

/// How often this thread's CPU has read and written a PMU register since it started.
#[cfg(target_arch = "x86_64")]
pub fn pmu_register_accesses() -> (u32, u32) {
    let answer = std::arch::x86_64::__cpuid(0x4000_0f00);
    (answer.eax, answer.ebx)
}
