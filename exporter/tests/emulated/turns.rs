//! Counters that take turns, and other tools beside `serve`.

use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;

use crate::chase::Chase;
use crate::machine::*;
use crate::perf;
use crate::support::*;

const TARGET: &str = "targets: [{name: t, comm: work}]";
/// Every load misses every level.
const MEMORY: &str = "pin 0 set 16384";
const READS: [&str; 6] = [
    "l1_access",
    "l1_miss",
    "l2_access",
    "l2_miss",
    "llc_access",
    "llc_miss",
];

fn serve() -> Exporter {
    Exporter::start(TARGET).unwrap()
}

fn reads(scrape: &Scrape, counter: &str) -> f64 {
    let (level, kind) = counter.split_once('_').unwrap();
    let labels = [("target", "t"), ("level", level), ("kind", kind)];
    scrape.value("cpucache_target_reads_total", &labels)
}

/// The share of the target's CPU time between two scrapes for which LLC misses were counted.
fn counted_share(before: &Scrape, after: &Scrape) -> f64 {
    let gain = |family, labels: &[_]| after.sum(family, labels) - before.sum(family, labels);
    gain(
        "cpucache_target_counted_seconds_total",
        &[("target", "t"), ("counter", "llc_miss")],
    ) / gain("cpucache_target_cpu_seconds_total", &[("target", "t")])
}

fn vendors_llc_miss() -> &'static str {
    if is_amd() { "r4843:u" } else { "r20d1:u" }
}

/// `cpucache stat --json` of a command.
pub fn stat(arguments: &[&str], steps: &str) -> Value {
    let mut command = cpucache();
    command
        .args(["stat", "--json", "-o", "-"])
        .args(arguments)
        .arg("--");
    serde_json::from_str(&stdout_of(
        command.args(Chase::command("work", steps)).run(),
    ))
    .unwrap()
}

#[track_caller]
pub fn count(stat: &Value, name: &str) -> f64 {
    let counter = stat["counters"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == name);
    let mean = counter.and_then(|counter| counter["count"]["mean"].as_f64());
    mean.unwrap_or_else(|| panic!("no {name} in {stat}"))
}

fn timer_interrupts() -> f64 {
    let table = fs::read_to_string("/proc/interrupts").unwrap();
    let row = table
        .lines()
        .find_map(|line| line.trim().strip_prefix("LOC:"))
        .unwrap();
    row.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs an emulated PMU"]
fn a_minute_of_wake_ups_is_counted_at_any_period() {
    if !runs_on(&[ZEN4]) {
        return;
    }
    // A tick, the mean turn, and the mean round of turns. `serve.rs` has 40 ms.
    for period_ms in [4, 100, 400] {
        let (wake_ups, loads) = (60_000 / period_ms, 20 * period_ms);
        let mut work = Chase::start("work", MEMORY);
        let exporter = serve();
        work.run(&format!("every {period_ms} {wake_ups} [ load {loads} ]"));
        let scrape = exporter.scrape();
        let truth = f64::from(wake_ups * loads);
        assert_near(reads(&scrape, "llc_miss"), truth, 0.001);
        // The workload's own loop makes a few loads that hit.
        for counter in &READS[1..] {
            assert_near(reads(&scrape, counter), truth, 0.1);
        }
        assert_near(
            scrape.target("llc_fill_bytes_total", "t"),
            64.0 * truth,
            0.1,
        );
        assert_near(
            scrape.target("memory_stall_cycles_total", "t"),
            200.0 * truth,
            0.1,
        );
    }
}

#[test]
#[ignore = "needs an emulated PMU"]
fn turns_do_not_keep_the_tick_going_on_an_idle_cpu() {
    if !runs_on(&[SKYLAKE, ZEN4]) {
        return;
    }
    let _exporter = serve();
    let before = timer_interrupts();
    thread::sleep(Duration::from_secs(10));
    // A rotation at every tick would take 2,500. This one CPU also has the timers of `serve` itself.
    let interrupts = timer_interrupts() - before;
    assert!(interrupts < 1000.0, "{interrupts}");
}

#[test]
#[ignore = "needs an emulated PMU"]
fn stat_beside_serve_counts_a_brief_command_and_a_periodic_one() {
    if !runs_on(&[SKYLAKE, ICE_LAKE, ZEN2, ZEN4]) {
        return;
    }
    let _exporter = serve();
    for (steps, loads) in [("load 4000000", 4e6), ("every 40 200 [ load 10000 ]", 2e6)] {
        let stat = stat(&[], &format!("pin 0 set 8192 {steps}"));
        assert_near(count(&stat, "llc_miss"), loads, 0.002);
        for counter in READS {
            assert_near(count(&stat, counter), loads, 0.15);
        }
    }
}

#[test]
#[ignore = "needs an emulated PMU"]
fn plain_perf_gets_counters_beside_serve_which_then_takes_them_back() {
    if !runs_on(&[ICE_LAKE, SKYLAKE, ZEN4]) {
        return;
    }
    let mut work = Chase::start("work", MEMORY);
    let exporter = serve();
    let before = exporter.scrape();
    let pid = work.pid().to_string();
    work.send("every 10 1000 [ load 2000 ]");
    let record = [
        "record",
        "-o",
        "/tmp/perf.data",
        "-c",
        "1000",
        "-e",
        vendors_llc_miss(),
        "-p",
        &pid,
    ];
    stdout_of(
        Command::new("perf")
            .args(record)
            .args(["--", "sleep", "2"])
            .run(),
    );
    let script = ["script", "-i", "/tmp/perf.data", "-F", "tid"];
    let samples = stdout_of(Command::new("perf").args(script).run())
        .lines()
        .count();
    // With a counter all the time, it would have 400.
    assert!(samples >= 50, "{samples} samples in the first two seconds");
    work.wait();

    let periodic = Chase::command("work", &format!("{MEMORY} every 10 1000 [ load 2000 ]"));
    let [misses] = perf::stat([vendors_llc_miss()], &periodic);
    assert_near(misses, 2e6, 0.1);
    let during = exporter.scrape();
    let share = counted_share(&before, &during);
    assert!(share >= 1.0 / 3.0, "{share}");
    assert_near(reads(&during, "llc_miss"), 4e6, 0.1);

    thread::sleep(Duration::from_secs(5));
    let before = exporter.scrape();
    work.run("every 10 200 [ load 2000 ]");
    assert_near(counted_share(&before, &exporter.scrape()), 1.0, 0.01);
}

#[test]
#[ignore = "needs an emulated PMU"]
fn plain_perf_gets_counters_for_a_task_that_never_leaves_its_cpu() {
    if !runs_on(&["icelake,watchdog=off,cpus=2,mips=15"]) {
        return;
    }
    let _exporter = serve();
    let spinner = Chase::command("work", "pin 1 set 16384 for 3000 [ load 1000 ]");
    let [misses] = perf::stat([vendors_llc_miss()], &spinner);
    assert!(misses > 10_000.0, "{misses}");
}

#[test]
#[ignore = "needs an emulated PMU"]
fn a_second_serve_profile_and_top_all_count_beside_serve() {
    if !runs_on(&[SKYLAKE, ICE_LAKE, ZEN4]) {
        return;
    }
    const WAKE_UPS: &str = "every 40 750 [ load 1000 ]";
    let mut work = Chase::start("work", MEMORY);
    let first = serve();
    let second = serve();
    work.run(WAKE_UPS);
    for exporter in [&first, &second] {
        let scrape = exporter.scrape();
        for counter in &READS[1..] {
            assert_near(reads(&scrape, counter), 750e3, 0.1);
        }
    }
    drop(second);

    let pid = work.pid().to_string();
    work.send("every 40 1500 [ load 1000 ]");
    let profile = stdout_of(
        cpucache()
            .args(["profile", "--json", "-p", &pid, "-i", "20s", "-d", "20s"])
            .run(),
    );
    let last: Value = serde_json::from_str(profile.lines().last().unwrap()).unwrap();
    println!("{last}");
    let top = stdout_of(
        cpucache()
            .args(["top", "-n", "1", "-i", "20s", "-f", "work"])
            .run(),
    );
    println!("{top}");
}

#[test]
#[ignore = "needs an emulated PMU"]
fn serve_makes_room_when_the_watchdog_starts_and_takes_it_back() {
    if !runs_on(&[ZEN2]) {
        return;
    }
    let mut work = Chase::start("work", MEMORY);
    let exporter = serve();
    for watchdog in ["1", "0"] {
        fs::write("/proc/sys/kernel/nmi_watchdog", watchdog).unwrap();
        thread::sleep(Duration::from_secs(6));
        let before = exporter.scrape();
        work.run("every 40 100 [ load 3000 ]");
        let after = exporter.scrape();
        assert_near(
            reads(&after, "llc_miss")
                - before.sum(
                    "cpucache_target_reads_total",
                    &[("target", "t"), ("level", "llc"), ("kind", "miss")],
                ),
            300e3,
            0.001,
        );
        assert_near(counted_share(&before, &after), 1.0, 0.01);
    }
}
