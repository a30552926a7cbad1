//! What counting costs in accesses to the PMU, and how right it stays when that cost is capped.

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use procfs::process::Process;

use crate::chase::Chase;
use crate::machine::*;
use crate::support::*;

/// What `serve` counts on Ice Lake by default, in the vendor's codes.
const EVENTS: &str = "r81d0,r08d1,r10d1,r20d1,r412e,r140014a3,cycles,instructions";
const TARGETS: &str = "targets: [{name: '{{comm}}', comm: [first, second, bursts, partner]}]\n";

/// The PMU registers that are read or written for each switch between these processes.
fn accesses_per_switch(pids: [u32; 2]) -> f64 {
    let switches = |pid| {
        let status = Process::new(pid as i32).unwrap().status().unwrap();
        status.voluntary_ctxt_switches.unwrap() + status.nonvoluntary_ctxt_switches.unwrap()
    };
    let now = || {
        let (reads, writes) = pmu_register_accesses();
        (reads + writes, switches(pids[0]) + switches(pids[1]))
    };
    let before = now();
    thread::sleep(Duration::from_millis(200));
    let after = now();
    f64::from(after.0 - before.0) / (after.1 - before.1) as f64
}

/// The same while `perf stat` counts with these arguments.
fn accesses_under_perf(pids: [u32; 2], arguments: &[&str]) -> f64 {
    let mut perf = Command::new("perf");
    perf.args(["stat", "--all-user", "-e", EVENTS])
        .args(arguments);
    // perf starts the command once it is counting.
    perf.args(["--", "sh", "-c", "echo counting; read line"]);
    let mut perf = perf.start_with(Stdio::piped(), Stdio::piped());
    assert_eq!(perf.next_line(), "counting");
    let accesses = accesses_per_switch(pids);
    perf.send_line("");
    perf.finish();
    accesses
}

/// A benchmark, which `scripts/bench registers` runs.
#[test]
#[ignore = "needs an emulated PMU"]
fn an_exact_switch_takes_a_quarter_of_perfs_register_accesses() {
    if !is_long() || !runs_on(&[ICE_LAKE]) {
        return;
    }
    let exporter = Exporter::exact(TARGETS).unwrap();
    enable_cgroup_events();
    let root = Cgroup::scratch().unwrap();
    let cgroups = ["first", "second"].map(|name| root.child(name));
    let mut workload = Program::named("first").start_after("pin 0");
    workload.send("rally 600000 0 second 0 0");
    let first = workload.pid();
    let children = format!("/proc/{first}/task/{first}/children");
    let second = eventually("the partner", || {
        fs::read_to_string(&children).ok()?.trim().parse().ok()
    });
    let pids = [first, second];
    cgroups
        .iter()
        .zip(pids)
        .for_each(|(cgroup, pid)| cgroup.add(pid));

    let ours = accesses_per_switch(pids);
    exporter.signal(Signal::USR1);
    exporter.scrape_until("the release", |now| {
        !now.select("cpucache_counter_available", &[("reason", "released")])
            .is_empty()
    });
    let per_task = accesses_under_perf(pids, &["-p", &format!("{first},{second}")]);
    let paths = cgroups
        .each_ref()
        .map(|cgroup| &cgroup.path()[1..])
        .join(",");
    let per_cgroup = accesses_under_perf(pids, &["-a", "--for-each-cgroup", &paths]);
    println!(
        "PMU register accesses for an exact switch: cpucache {ours:.1}, `perf stat -p` {per_task:.1}, \
         `perf stat -a --for-each-cgroup` {per_cgroup:.1}"
    );
    // perf goes on when the kernel refuses its events, and then touches no register.
    assert!(ours > 1.0 && per_cgroup > 1.0 && ours <= per_task / 4.0);
}

/// Two processes take short naps on one CPU. One has nearly all its misses in rare long runs.
#[test]
#[ignore = "needs an emulated PMU"]
fn over_the_budget_rare_long_runs_keep_their_misses() {
    const ROUNDS: f64 = 60.0;
    if !long_runs_on(&[ICE_LAKE]) {
        return;
    }
    let exporter = Exporter::start(TARGETS).unwrap();
    let mut partner = Chase::start("partner", "pin 0 set 16384");
    let mut bursts = Chase::start("bursts", "pin 0 set 16384");
    let before = exporter.scrape();
    partner.send(&format!(
        "repeat {} [ load 20 sleep 0.001 ]",
        ROUNDS * 500.0
    ));
    bursts.run(&format!(
        "repeat {ROUNDS} [ repeat 500 [ sleep 0.001 ] load 20000 ]"
    ));
    partner.wait();
    let after = exporter.scrape();
    assert!(after.value("cpucache_sampler_skipped_reads_total", &[]) > ROUNDS * 500.0);
    for (target, loads) in [
        ("bursts", ROUNDS * 20_000.0),
        ("partner", ROUNDS * 500.0 * 20.0),
    ] {
        let labels = [("target", target), ("level", "llc"), ("kind", "miss")];
        let [before, after] =
            [&before, &after].map(|it| it.value("cpucache_target_reads_total", &labels));
        println!("{target}: {} LLC misses for {loads} loads", after - before);
        assert_near(after - before, loads, 0.03);
    }
}
