//! Arm's PMU driver on QEMU's PMU, which counts instructions exactly. It has six general counters and one for cycles,
//! and opens every cache event but counts none.

use std::process::Command;
use std::thread;
use std::time::Duration;

use crate::guest::{Rival, Setting};
use crate::support::*;

/// The instructions in the two builds of `countdown.S`.
const LONG: f64 = 200e6;
const BRIEF: f64 = 400e3;

const TARGET: &str = "targets: [{name: t, comm: [long, brief]}]\n";
/// With the four cache events and instructions, one more takes the last counter.
const EVERY_COUNTER: &str = "events: [inst_retired]";
const TOO_MANY: &str = "events: [inst_retired, r1, r2, r3, r4, r5, r6, r7]";

/// QEMU's CPUs share one instruction count, so only one may run.
fn start(events: &str) -> (Exporter, Setting) {
    let one_cpu = Setting::second_cpu_offline();
    (
        Exporter::start(&format!("{TARGET}{events}")).unwrap(),
        one_cpu,
    )
}

fn run(program: &str) {
    assert!(Command::new(program).status().unwrap().success());
}

fn counted_seconds(scrape: &Scrape) -> f64 {
    scrape.value(
        "cpucache_target_counted_seconds_total",
        &[("counter", "instructions")],
    )
}

fn counted_share(scrape: &Scrape) -> f64 {
    counted_seconds(scrape) / scrape.target("cpu_seconds_total", "t")
}

fn reason(scrape: &Scrape, counter: &str) -> String {
    scrape.select("cpucache_counter_available", &[("counter", counter)])[0]
        .label("reason")
        .to_owned()
}

fn run_beside_a_competitor(program: &str) {
    let competitor = Program::new();
    let mut competitor = competitor.start();
    competitor.send("spin 1000000");
    run(program);
}

#[test]
#[ignore = "needs an arm64 guest"]
fn a_loop_reads_its_length_beside_a_competitor_and_silent_counters_are_withheld() {
    let (exporter, _one_cpu) = start("");
    run_beside_a_competitor("long");
    let scrape = exporter.scrape();
    assert!(scrape.target("context_switches_total", "t") > 10.0);
    assert_near(scrape.target("instructions_total", "t"), LONG, 0.001);
    assert_near(scrape.target("cycles_total", "t"), 2.0 * LONG, 0.001);
    assert_near(counted_share(&scrape), 1.0, 0.01);
    assert!(scrape.select("cpucache_target_reads_total", &[]).is_empty());

    let scrape = exporter.scrape_until("a verdict", |scrape| {
        reason(scrape, "l1_access") == "always_zero"
    });
    assert_eq!(reason(&scrape, "llc_miss"), "no_such_event");
    assert!(scrape.select("cpucache_target_reads_total", &[]).is_empty());
}

#[test]
#[ignore = "needs an arm64 guest"]
fn instructions_stay_exact_while_other_counters_take_turns() {
    let (exporter, _one_cpu) = start(TOO_MANY);
    for _ in 0..5 {
        run_beside_a_competitor("long");
    }
    let scrape = exporter.scrape();
    assert_near(scrape.target("instructions_total", "t"), 5.0 * LONG, 0.001);
    assert_near(counted_share(&scrape), 1.0, 0.01);

    let in_turns = [("target", "t"), ("event", "inst_retired")];
    assert_near(
        scrape.value("cpucache_target_events_total", &in_turns),
        5.0 * LONG,
        0.03,
    );
    let seconds = scrape.value(
        "cpucache_target_counted_seconds_total",
        &[("counter", "inst_retired")],
    );
    let share = seconds / counted_seconds(&scrape);
    assert!((0.05..0.9).contains(&share), "{share}");
}

#[test]
#[ignore = "needs an arm64 guest"]
fn other_tools_count_when_pinned_or_after_sigusr1() {
    let unpinned_count = || {
        let rival = Rival::unpinned_on_children();
        run("brief");
        rival.count()
    };
    let (exporter, _one_cpu) = start(EVERY_COUNTER);
    assert_eq!(
        unpinned_count(),
        0.0,
        "the exporter should hold every counter"
    );
    let stat = cpucache()
        .args([
            "stat",
            "--json",
            "-o",
            "-",
            "--only",
            "-e",
            "instructions",
            "--",
            "brief",
        ])
        .run();
    let stat: serde_json::Value = serde_json::from_str(&stdout_of(stat)).unwrap();
    assert_near(
        stat["counters"][0]["count"]["mean"]
            .as_f64()
            .unwrap_or_else(|| panic!("{stat}")),
        BRIEF,
        0.001,
    );

    let before = exporter.scrape();
    exporter.signal(Signal::USR1);
    exporter.scrape_until("the release", |scrape| {
        reason(scrape, "instructions") == "released"
    });
    assert_near(unpinned_count(), BRIEF, 0.001);
    run("long");
    let during = exporter.scrape();
    assert!(
        during.target("cpu_seconds_total", "t") > before.target("cpu_seconds_total", "t") + 0.3
    );
    assert_eq!(counted_seconds(&during), counted_seconds(&before));

    // The guest skips time in which it is idle.
    thread::sleep(Duration::from_mins(10));
    exporter.scrape_until("the return", |scrape| {
        reason(scrape, "instructions").is_empty()
    });
    run("long");
    let after = exporter.scrape();
    assert_near(
        after.target("instructions_total", "t") - before.target("instructions_total", "t"),
        LONG,
        0.01,
    );
    assert_near(counted_share(&after), 0.5, 0.05);
}

#[test]
#[ignore = "needs an arm64 guest"]
fn a_starved_counter_says_so_and_returns_when_there_is_room() {
    let mut rivals = Vec::from(["r1"; 6].map(Rival::pinned_on_first_cpu));
    let (exporter, _one_cpu) = start("");
    let scrape = exporter.scrape_until("starvation", |scrape| {
        reason(scrape, "instructions") == "never_scheduled"
    });
    assert_eq!(
        reason(&scrape, "cycles"),
        "",
        "cycles have a counter of their own"
    );

    // Two counters hold instructions and one turn.
    rivals.truncate(4);
    exporter.scrape_until("room", |scrape| reason(scrape, "instructions").is_empty());
    thread::sleep(Duration::from_secs(5));
    run("long");
    let scrape = exporter.scrape();
    assert_near(scrape.target("instructions_total", "t"), LONG, 0.03);
    let cycles_seconds = scrape.value(
        "cpucache_target_counted_seconds_total",
        &[("counter", "cycles")],
    );
    assert_near(cycles_seconds, counted_seconds(&scrape), 0.01);
    // Trying how many counters fit displaces the exporter's own, which must not make it share the PMU.
    assert_near(counted_share(&scrape), 1.0, 0.01);
}

#[test]
#[ignore = "needs an arm64 guest"]
fn doctor_tells_the_counters_that_work_from_those_that_do_not() {
    let _one_cpu = Setting::second_cpu_offline();
    let output = cpucache().args(["doctor", "--json"]).run();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let states: Vec<_> = report["counters"]
        .as_array()
        .unwrap()
        .iter()
        .map(|counter| &counter["state"])
        .collect();
    assert_eq!(states[0], "always_zero");
    assert_eq!(states[4..8], ["no_such_event"; 4]);
    assert_eq!(states[8..], ["counting"; 3]);
    assert_eq!(
        (&report["cpu"]["family"], &report["multiplexed"]),
        (&"neoverse-n1".into(), &false.into())
    );
}

#[test]
#[ignore = "needs an arm64 guest"]
fn the_library_counts_a_loop_with_and_without_system_calls() {
    let _one_cpu = Setting::second_cpu_offline();
    let skips = || {
        let output = Command::new("library-tests").arg("a_known_loop").run();
        let skips = String::from_utf8_lossy(&output.stderr).into_owned();
        let results = String::from_utf8_lossy(&output.stdout);
        assert!(results.contains("ok. 1 passed"), "{results}");
        skips
    };
    assert!(skips().contains("only system calls were tested"));
    // Linux 5.10 lets no program read Arm's counters.
    if std::fs::exists("/proc/sys/kernel/perf_user_access").unwrap() {
        let _allowed = Setting::kernel("perf_user_access", 1);
        assert_eq!(skips(), "");
    }
}
