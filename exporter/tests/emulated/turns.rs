//! Counters that take turns, and other tools beside `serve`.

use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;

use crate::chase::Chase;
use crate::machine::*;
use crate::support::*;

const TARGET: &str = "targets: [{name: '{{comm}}', comm: [work, p100, p400, p1000]}]";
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

fn reads(scrape: &Scrape, target: &str, counter: &str) -> f64 {
    let (level, kind) = counter.split_once('_').unwrap();
    let labels = [("target", target), ("level", level), ("kind", kind)];
    scrape.sum("cpucache_target_reads_total", &labels)
}

/// What `work` gained between two scrapes.
struct Gain(Scrape, Scrape);

impl Gain {
    fn during(exporter: &Exporter, action: impl FnOnce()) -> Self {
        let before = exporter.scrape();
        action();
        Self(before, exporter.scrape())
    }

    fn reads(&self, counter: &str) -> f64 {
        reads(&self.1, "work", counter) - reads(&self.0, "work", counter)
    }

    /// The share of its CPU time for which LLC misses were counted.
    fn counted_share(&self) -> f64 {
        let gain = |family, labels: &[_]| self.1.sum(family, labels) - self.0.sum(family, labels);
        gain(
            "cpucache_target_counted_seconds_total",
            &[("target", "work"), ("counter", "llc_miss")],
        ) / gain("cpucache_target_cpu_seconds_total", &[("target", "work")])
    }
}

fn vendors_llc_miss() -> &'static str {
    if is_amd() { "r4843:u" } else { "r20d1:u" }
}

/// Plain `perf stat`, itself on the first CPU. `scope` is `-a`, or `-p` and a pid.
fn perf_stat_llc_misses(scope: &str, seconds: u32) -> f64 {
    let event = vendors_llc_miss();
    let arguments = format!("-c 0 perf stat -x; -e {event} {scope} -- sleep {seconds}");
    let output = Command::new("taskset").args(arguments.split(' ')).run();
    let report = String::from_utf8(output.stderr).unwrap();
    let count = report.split(';').next().unwrap().trim().parse();
    count.unwrap_or_else(|_| panic!("{report}"))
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

/// `cpucache stat --json` of what is already running. `scope` is `-p` and a pid, or `-c` and a cgroup.
fn stat_of_running(scope: &str, seconds: u32) -> Value {
    let arguments = format!("stat --json -o - -d {seconds}s {scope}");
    let output = stdout_of(cpucache().args(arguments.split(' ')).run());
    serde_json::from_str(&output).unwrap()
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
fn turns_suit_any_period_an_idle_cpu_and_a_watchdog_that_comes_and_goes() {
    if !runs_on(&[ZEN4]) {
        return;
    }
    // The mean turn, the mean round of turns, and a second. `serve.rs` has 40 ms.
    let periods = [100, 400, 1000];
    let mut periodic = periods.map(|ms| Chase::start(&format!("p{ms}"), MEMORY));
    let mut work = Chase::start("work", MEMORY);
    let exporter = serve();
    for (chase, ms) in periodic.iter_mut().zip(periods) {
        chase.send(&format!("every {ms} {} [ load {} ]", 60_000 / ms, 40 * ms));
    }
    periodic.iter_mut().for_each(Chase::wait);
    let (scrape, loads) = (exporter.scrape(), 2.4e6);
    for target in periods.map(|ms| format!("p{ms}")) {
        assert_near(reads(&scrape, &target, "llc_miss"), loads, 0.001);
        for counter in READS {
            assert_near(reads(&scrape, &target, counter), loads, 0.1);
        }
        assert_near(
            scrape.target("llc_fill_bytes_total", &target),
            64.0 * loads,
            0.1,
        );
        assert_near(
            scrape.target("memory_stall_cycles_total", &target),
            200.0 * loads,
            0.1,
        );
    }

    let before = timer_interrupts();
    thread::sleep(Duration::from_secs(10));
    // A rotation at every tick would take 2,500. This one CPU also has the timers of `serve` itself.
    let interrupts = timer_interrupts() - before;
    assert!(interrupts < 1000.0, "{interrupts}");

    // The sixth counter keeps LLC accesses on.
    for (watchdog, exact) in [("0", "llc_access"), ("1", "llc_miss")] {
        fs::write("/proc/sys/kernel/nmi_watchdog", watchdog).unwrap();
        // A new watchdog first looks like another tool, with which `serve` shares for up to 8 s.
        thread::sleep(Duration::from_secs(12));
        let gain = Gain::during(&exporter, || work.run("every 40 100 [ load 3000 ]"));
        assert_near(gain.reads(exact), 300e3, 0.001);
        assert_near(gain.counted_share(), 1.0, 0.01);
    }
}

#[test]
#[ignore = "needs an emulated PMU"]
fn other_tools_count_beside_serve() {
    if !runs_on(&[ICE_LAKE, SKYLAKE, ZEN4]) {
        return;
    }
    let mut work = Chase::start("work", MEMORY);
    // Both are set up before `serve` starts, or that would be among the rates that it estimates their work from.
    let mut mixed_work = Chase::start("work", MEMORY);
    let exporter = serve();
    a_perf_that_got_no_counter_is_forgotten(&exporter, &mut work);
    plain_perf_gets_counters_and_gives_them_back(&exporter, &mut work);
    stat_counts_a_brief_command_and_a_periodic_process(&mut work);
    plain_perf_record_gets_samples();
    system_wide_perf_and_stat_of_a_cgroup_count(&exporter, &mut mixed_work);
    if this_machine() == ZEN4 || is_long() {
        doctor_verifies_every_event();
    }
    // Each of these loads the eBPF programs again, which is slow to emulate. Ice Lake has counters to spare.
    if this_machine() != ICE_LAKE || is_long() {
        a_second_serve_counts(&exporter, &mut work);
        profile_and_top_count(&mut work);
    }
}

fn plain_perf_record_gets_samples() {
    // It runs until it is dropped, because perf takes seconds to start here.
    let mut sampled = Chase::start("sampled", MEMORY);
    sampled.send("every 10 100000 [ load 2000 ]");
    let perf = |arguments: &str| Command::new("perf").args(arguments.split(' ')).run();
    let (event, pid) = (vendors_llc_miss(), sampled.pid());
    let record = perf(&format!(
        "record -B -N --no-bpf-event -o /tmp/perf.data -c 1000 -e {event} -p {pid} -- sleep 2"
    ));
    let script = stdout_of(perf("script -i /tmp/perf.data -F tid"));
    // With a counter all the time, it would have 400.
    let samples = script.lines().count();
    assert!(samples >= 50, "{samples} samples in 2 s: {record:?}");
}

/// Before Linux 6.2, the task keeps the kernel's mark of waiting events after they have been closed.
fn a_perf_that_got_no_counter_is_forgotten(exporter: &Exporter, work: &mut Chase) {
    work.send("sleep 3000 load 2000");
    let (event, pid) = (vendors_llc_miss(), work.pid());
    // A group of three finds no room in any turn.
    let arguments = format!("stat -e {{{event},{event},{event}}} -p {pid} -- sleep 4");
    stdout_of(Command::new("perf").args(arguments.split(' ')).run());
    work.wait();
    assert_has_the_whole_pmu_again(exporter, work);
}

fn assert_has_the_whole_pmu_again(exporter: &Exporter, work: &mut Chase) {
    thread::sleep(Duration::from_secs(8));
    let afterwards = Gain::during(exporter, || work.run("every 10 200 [ load 2000 ]"));
    assert_near(afterwards.counted_share(), 1.0, 0.01);
}

fn plain_perf_gets_counters_and_gives_them_back(exporter: &Exporter, work: &mut Chase) {
    let beside_perf = Gain::during(exporter, || {
        work.send("sleep 1000 every 10 600 [ load 2000 ]");
        let scope = format!("-p {}", work.pid());
        assert_near(perf_stat_llc_misses(&scope, 8), 1.2e6, 0.1);
        work.wait();
    });
    let share = beside_perf.counted_share();
    assert!(share >= 1.0 / 3.0, "{share}");
    assert_near(beside_perf.reads("llc_miss"), 1.2e6, 0.1);
    assert_has_the_whole_pmu_again(exporter, work);
}

fn stat_counts_a_brief_command_and_a_periodic_process(work: &mut Chase) {
    // The set is small, so that setting it up is a small part of the command. It fits the LLC.
    let command = stat(&[], "pin 0 set 1024 load 16000000");
    for counter in &READS[..5] {
        assert_near(count(&command, counter), 16e6, 0.1);
    }

    work.send("sleep 3000 every 40 200 [ load 10000 ]");
    let process = stat_of_running(&format!("-p {}", work.pid()), 13);
    work.wait();
    assert_near(count(&process, "llc_miss"), 2e6, 0.002);
    for counter in READS {
        assert_near(count(&process, counter), 2e6, 0.1);
    }
}

fn system_wide_perf_and_stat_of_a_cgroup_count(exporter: &Exporter, work: &mut Chase) {
    const WORK: &str = "sleep 3000 every 10 1000 [ load 2000 burn 100000 ]";
    const MISSES: f64 = 2e6;
    enable_cgroup_events();
    let cgroup = Cgroup::scratch().unwrap();
    cgroup.add(work.pid());

    let beside_perf = Gain::during(exporter, || {
        work.send(WORK);
        assert_near(perf_stat_llc_misses("-a", 14), MISSES, 0.1);
        work.wait();
    });
    println!("beside perf -a: {}", beside_perf.reads("llc_miss"));
    assert_near(beside_perf.reads("llc_miss"), MISSES, 0.1);

    // `stat` pins its counters, so the exporter must estimate this work from the process's earlier rates.
    let beside_stat = Gain::during(exporter, || {
        work.send(WORK);
        let report = stat_of_running(&format!("-c {}", cgroup.path()), 14);
        work.wait();
        println!("stat -c: {:?}", READS.map(|name| count(&report, name)));
        assert_near(count(&report, "llc_miss"), MISSES, 0.002);
        for counter in READS {
            assert_near(count(&report, counter), MISSES, 0.1);
        }
    });
    println!("beside stat -c: {}", beside_stat.reads("llc_miss"));
    assert_near(beside_stat.reads("llc_miss"), MISSES, 0.1);
}

fn doctor_verifies_every_event() {
    for [passed, failed] in crate::verify::verify() {
        assert_eq!(passed.len(), 8, "{failed:?} failed");
    }
}

fn a_second_serve_counts(first: &Exporter, work: &mut Chase) {
    let second = serve();
    // The kernel rotates counters every 4 ms. With a period that is a multiple of that, some runs are 12% too high.
    let in_first = Gain::during(first, || work.run("every 41 1500 [ load 3000 ]"));
    let in_second = second.scrape();
    for counter in &READS[1..] {
        println!(
            "{counter}: {} and {}",
            in_first.reads(counter),
            reads(&in_second, "work", counter)
        );
        assert_near(in_first.reads(counter), 4.5e6, 0.1);
        assert_near(reads(&in_second, "work", counter), 4.5e6, 0.1);
    }
}

fn profile_and_top_count(work: &mut Chase) {
    const LOADS_A_SECOND: f64 = 1000.0 / 0.041;
    let last_line = |arguments: String| -> Value {
        let output = stdout_of(cpucache().args(arguments.split(' ')).run());
        serde_json::from_str(output.lines().last().unwrap()).unwrap()
    };
    work.send("every 41 10000 [ load 1000 ]");
    let profile = last_line(format!("profile --json -p {} -i 10s -d 10s", work.pid()));
    let number = |key: &str| profile[key].as_f64().unwrap_or_else(|| panic!("{profile}"));
    assert_near(
        number("llc_read_misses") / number("elapsed_seconds"),
        LOADS_A_SECOND,
        0.1,
    );

    let top = last_line("top --json -n 1 -i 10s -f work".into());
    println!("{profile}\n{top}");
    let rate = top["rows"][0]["per_second"]["llc_miss"].as_f64();
    assert_near(rate.unwrap_or_else(|| panic!("{top}")), LOADS_A_SECOND, 0.1);
    let counted_share = top["rows"][0]["counted_share"].as_f64().unwrap();
    assert!(counted_share < 0.9, "its estimates are not marked: {top}");
}

#[test]
#[ignore = "needs an emulated PMU"]
fn plain_perf_gets_counters_for_a_task_that_never_leaves_its_cpu() {
    if !long_runs_on(&["icelake,watchdog=off,cpus=2,mips=60"]) {
        return;
    }
    let _exporter = Launch::under(&["taskset", "-c", "0"], TARGET)
        .start()
        .unwrap();
    let mut spinner = Chase::start("work", "pin 1 set 16384");
    spinner.send("load 1000000000");
    let misses = perf_stat_llc_misses(&format!("-p {}", spinner.pid()), 2);
    assert!(misses > 100_000.0, "{misses}");
}
