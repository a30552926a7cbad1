//! `doctor --verify` passes every honest PMU, and catches those that lie.

use std::fs;
use std::os::unix::process::CommandExt;

use serde_json::Value;

use crate::chase::Chase;
use crate::machine::*;
use crate::support::*;

const COUNTS_NOTHING: &str = "icelake,linux=5.10,lie=zeros";
const COUNTS_THE_WRONG_LEVEL: &str = "zen2,linux=5.10,lie=level";

/// The counters that passed and those that failed, on each type of core.
pub fn verify() -> Vec<[Vec<String>; 2]> {
    // As root, `doctor` also loads the eBPF programs, which takes far longer here than the chases do.
    let paranoid = "/proc/sys/kernel/perf_event_paranoid";
    let level = fs::read(paranoid).unwrap();
    fs::write(paranoid, "2").unwrap();
    let output = cpucache()
        .args(["doctor", "--verify", "--json"])
        .uid(NOBODY)
        .run();
    fs::write(paranoid, level).unwrap();

    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    for core in report["verify"].as_array().unwrap() {
        println!("{}", core["verdicts"]);
    }
    let counters = |core: &Value, passed: bool| {
        let verdicts = core["verdicts"].as_array().unwrap().iter();
        verdicts
            .filter(|verdict| verdict["passed"] == passed)
            .map(|verdict| verdict["counter"].as_str().unwrap().to_owned())
            .collect()
    };
    let cores = report["verify"].as_array().unwrap().iter();
    cores
        .map(|core| [true, false].map(|passed| counters(core, passed)))
        .collect()
}

#[track_caller]
fn assert_includes(counters: &[String], expected: &str) {
    for name in expected.split(' ') {
        assert!(
            counters.iter().any(|counter| counter == name),
            "{name} is not in {counters:?}"
        );
    }
}

#[test]
#[ignore = "needs an emulated PMU"]
fn every_counter_of_an_honest_pmu_passes() {
    if !runs_on(EVERY_CPU) {
        return;
    }
    let cores = verify();
    assert_eq!(cores.len(), 1 + usize::from(this_machine() == ALDER_LAKE));
    for [passed, failed] in cores {
        assert!(failed.is_empty(), "{failed:?}");
        assert_includes(
            &passed,
            "l1_access l1_miss l2_access l2_miss llc_access llc_miss",
        );
    }
}

#[test]
#[ignore = "needs an emulated PMU"]
fn events_of_the_wrong_level_fail() {
    if !runs_on(&[COUNTS_THE_WRONG_LEVEL]) {
        return;
    }
    let [passed, failed] = &verify()[0];
    assert_includes(passed, "l1_access l1_miss l2_access");
    assert_includes(failed, "l2_miss llc_access llc_miss");
}

#[test]
#[ignore = "needs an emulated PMU"]
fn events_that_count_nothing_fail_and_serve_withholds_them() {
    if !runs_on(&[COUNTS_NOTHING]) {
        return;
    }
    let [passed, failed] = &verify()[0];
    assert!(passed.is_empty(), "{passed:?}");
    assert_includes(failed, "l1_access l1_miss llc_miss");

    let exporter = Exporter::start("targets: [{name: t, comm: chase}]").unwrap();
    let _chase = Chase::start("chase", "set 16384 every 100 100 [ load 100000 ]");
    let withheld = [("counter", "llc_miss"), ("reason", "always_zero")];
    let scrape = exporter.scrape_until("a verdict", |scrape| {
        scrape.get("cpucache_counter_available", &withheld) == Some(0.0)
    });
    for family in ["reads", "llc_fill_bytes", "memory_stall_cycles"] {
        let series = scrape.select(&format!("cpucache_target_{family}_total"), &[]);
        assert!(series.is_empty(), "{series:?}");
    }
    // Each of the ten million loads stalls for 200 cycles, and takes a few instructions.
    assert_near(scrape.target("cycles_total", "t"), 2.05e9, 0.03);
}
