//! `cpucache doctor`. The guests test it at each paranoid level and on a PMU that lies.

use std::fs;
use std::process::Command;

use cpucache_pmu::machine::Machine;
use serde_json::Value;

use crate::support::*;

/// The exit status and the JSON report.
fn doctor(config: &str, arguments: &[&str]) -> (i32, Value) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("targets: [{{name: t, comm: x}}]\n{config}")).unwrap();
    let output = cpucache()
        .args(["doctor", "--json", "--config"])
        .arg(file.path())
        .args(arguments)
        .run();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    (
        output.status.code().unwrap(),
        serde_json::from_slice(&output.stdout).unwrap(),
    )
}

fn state<'a>(report: &'a Value, counter: &str) -> &'a Value {
    &report["counters"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["counter"] == counter)
        .unwrap()["state"]
}

fn has_pmu() -> bool {
    !Machine::detect().core_pmus().is_empty()
}

#[test]
fn one_screen_names_every_fact() {
    if !privileged() {
        return;
    }
    let text = stdout_of(cpucache().arg("doctor").run());
    let release = stdout_of(Command::new("uname").arg("-r").run());
    let facts = [
        "CPU",
        "hypervisor",
        "PMU",
        "with BTF",
        "CAP_PERFMON",
        "paranoid",
        "multiplexing",
        "sharing",
    ];
    for fact in facts
        .into_iter()
        .chain([release.trim(), "can start", "llc_miss", "counting"])
    {
        assert!(text.contains(fact), "no {fact} in:\n{text}");
    }
    assert!(
        text.lines().count() <= 45 && !text.contains('\x1b'),
        "{text}"
    );
}

#[test]
fn no_pmu_and_no_such_event_read_differently() {
    if !privileged() {
        return;
    }
    let (status, report) = doctor("events: [software/config=99/, cpu-clock]", &[]);
    assert_eq!(
        (status, state(&report, "cpu-clock")),
        (0, &"counting".into())
    );
    assert_eq!(state(&report, "software/config=99/"), "no_such_event");
    assert_eq!(state(&report, "cycles") == "no_pmu", !has_pmu());
    assert_eq!(
        report["problems"]
            .to_string()
            .contains("Bare-metal machines"),
        !has_pmu()
    );
}

#[test]
fn verify_fails_an_event_that_does_not_follow_the_cache() {
    if !privileged() {
        return;
    }
    let (status, report) = doctor(
        "cache_events: {l2: {access: cpu-clock, miss: page-faults}}",
        &["--verify"],
    );
    let verdicts = &report["verify"][0]["verdicts"];
    assert_eq!(
        (status, &verdicts[2]["passed"], &verdicts[3]["passed"]),
        (1, &false.into(), &false.into())
    );
    assert!(
        verdicts[2]["detail"]
            .as_str()
            .unwrap()
            .ends_with("served by l1, not about 0"),
        "{verdicts}"
    );
    assert!(
        verdicts[3]["detail"]
            .as_str()
            .unwrap()
            .starts_with("0.00 for each load"),
        "{verdicts}"
    );
    match state(&report, "l1_access").as_str().unwrap() {
        "no_pmu" | "no_such_event" => assert!(verdicts[0]["passed"].is_null(), "{verdicts}"),
        "counting" | "always_zero" => assert!(verdicts[0]["passed"].is_boolean(), "{verdicts}"),
        other => skip(&format!(
            "L1 accesses are {other}, so their verdict was not checked"
        )),
    }
}

#[test]
fn verify_confirms_this_cpus_l1_misses() {
    if !has_pmu() {
        return skip("needs a hardware PMU");
    }
    let (_, report) = doctor("", &["--verify"]);
    if state(&report, "l1_miss") != "counting" {
        return skip("needs a PMU that counts L1 misses");
    }
    assert_eq!(
        report["verify"][0]["verdicts"][1]["passed"], true,
        "{report}"
    );
}
