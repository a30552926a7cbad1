//! `cpucache events`, and the catalogue's codes against perf's own encoder.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

use crate::support::*;

const CPUS: &str = include_str!("../../../crates/pmu/data/cpus.tsv");

fn events(arguments: &[&str]) -> Vec<Value> {
    let listing = stdout_of(cpucache().args(["events", "--json"]).args(arguments).run());
    serde_json::from_str::<Value>(&listing).unwrap()["events"]
        .as_array()
        .unwrap()
        .clone()
}

fn row<'a>(events: &'a [Value], name: &str) -> &'a Value {
    events
        .iter()
        .find(|event| event["name"] == name)
        .unwrap_or_else(|| panic!("{name} is not listed"))
}

#[test]
fn only_what_opens_is_listed_unless_all_is_asked_for() {
    if !privileged() {
        return;
    }
    let (countable, all) = (events(&[]), events(&["--all"]));
    assert_eq!(row(&countable, "page-faults")["unit"], "faults");
    assert!(countable.iter().all(|event| event["unavailable"].is_null()));
    assert_eq!(
        all.iter()
            .filter(|event| event["unavailable"].is_null())
            .count(),
        countable.len()
    );
    if installed("perf") {
        let perf = Command::new("perf")
            .args(["stat", "-x,", "-e", "instructions:u", "true"])
            .run();
        let perf_counts = perf.status.success()
            && !String::from_utf8_lossy(&perf.stderr).contains("<not supported>");
        assert_eq!(
            row(&all, "instructions")["unavailable"].is_null(),
            perf_counts
        );
    }
}

#[test]
fn another_cpus_choice_is_shown_with_codes_in_hex() {
    let text = stdout_of(
        cpucache()
            .args(["events", "--cpu", "GenuineIntel-6-8F-6"])
            .run(),
    );
    assert!(
        text.starts_with("GenuineIntel-6-8F-6: intel sapphirerapids\n"),
        "{text}"
    );
    let line = text
        .lines()
        .find(|line| line.starts_with("llc_miss"))
        .unwrap();
    assert!(
        line.contains("0x20d1") && line.ends_with("MEM_LOAD_RETIRED.L3_MISS"),
        "{line}"
    );

    let hybrid = events(&["--cpu", "GenuineIntel-6-B7-1"]);
    let misses = hybrid.iter().filter(|event| event["name"] == "llc_miss");
    let misses: Vec<_> = misses
        .flat_map(|event| [&event["pmu"], &event["code"]])
        .collect();
    assert_eq!(misses, ["cpu_core", "0x20d1", "cpu_atom", "0x20d2"]);
    assert_eq!(
        row(&events(&["--cpu", "0x00000000410fd4f0"]), "l2_miss")["code"],
        "0x0052"
    );

    let unknown = events(&["--cpu", "GenuineIntel-6-FE-0"]);
    assert!(unknown.iter().all(|event| event["code"].is_null()));
    assert_eq!(row(&unknown, "l2_miss")["unavailable"], "no_such_event");
}

#[test]
fn a_bad_cpu_id_is_refused_with_an_example() {
    assert!(
        refusal_of(cpucache().args(["events", "--cpu", "skylake"]).run())
            .contains("GenuineIntel-6-8F")
    );
}

/// perf encodes for any CPU, given its id and a sysfs with a PMU. It must be as new as the catalogue, so
/// `tests/system/catalogue/run` fetches one.
#[test]
#[ignore = "needs a recent perf, in $CPUCACHE_PERF"]
fn perf_encodes_each_x86_event_to_the_same_code() {
    let mut checked = 0;
    for line in CPUS.lines().filter(|line| !line.starts_with('#')) {
        let [_, family, product_line, models, pmu, ..] = line.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!()
        };
        // perf 7.3 finds no event for `cpu_lowpower`. Its rows are those of Meteor Lake's E-cores.
        if product_line.starts_with("arm") || family == "unknown" || pmu == "cpu_lowpower" {
            continue;
        }
        let (models, steppings) = models.split_once('/').unwrap_or((models, "0"));
        let first =
            |list: &str| u32::from_str_radix(list.split([',', '-']).next().unwrap(), 16).unwrap();
        let id = format!("{product_line}-{:X}-{:X}", first(models), first(steppings));
        let sysfs = tempfile::tempdir().unwrap();
        write_sysfs(sysfs.path(), pmu);
        let mut known = HashMap::new();
        for row in events(&["--cpu", &id])
            .iter()
            .filter(|row| row["pmu"].is_null() || row["pmu"] == pmu)
        {
            let Some((event, umasks)) = row["event"]
                .as_str()
                .and_then(|event| event.split_once('.'))
            else {
                continue;
            };
            let encode = |umask| {
                let name = format!("{pmu}/{event}.{umask}/");
                *known
                    .entry(name)
                    .or_insert_with_key(|name| perfs_code(sysfs.path(), &id, name))
            };
            let code = umasks
                .split('+')
                .map(encode)
                .fold(0, |sum, code| sum | code);
            assert_eq!(row["code"], format!("{code:#06x}"), "{family} {row}");
            checked += 1;
        }
    }
    assert!(checked > 300, "only {checked} codes were checked");
}

fn write_sysfs(root: &Path, pmu: &str) {
    let write = |path: String, text| {
        fs::create_dir_all(root.join(&path).parent().unwrap()).unwrap();
        fs::write(root.join(path), format!("{text}\n")).unwrap();
    };
    for (file, text) in [
        ("type", "4"),
        ("cpus", "0"),
        ("format/event", "config:0-7,32-35"),
        ("format/cmask", "config:24-31"),
        ("format/umask", "config:8-15"),
    ] {
        write(format!("bus/event_source/devices/{pmu}/{file}"), text);
    }
    ["online", "possible", "present"]
        .into_iter()
        .for_each(|list| write(format!("devices/system/cpu/{list}"), "0"));
}

fn perfs_code(sysfs: &Path, id: &str, event: &str) -> u64 {
    let mut perf = Command::new(env::var_os("CPUCACHE_PERF").unwrap());
    let output = perf
        .env("SYSFS_PATH", sysfs)
        .env("PERF_CPUID", id)
        .args(["stat", "-vv", "-e", event, "true"])
        .run();
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    let code = log.lines().find_map(|line| {
        line.trim()
            .strip_prefix("config ")?
            .trim()
            .strip_prefix("0x")
    });
    let code = code.unwrap_or_else(|| panic!("perf does not know {event} on {id}:\n{log}"));
    u64::from_str_radix(code.split(' ').next().unwrap(), 16).unwrap()
}
