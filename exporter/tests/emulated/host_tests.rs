//! Runs the ordinary tests that skip on a machine with no PMU. `tests/expected-skips` lists them.

use std::fs;
use std::process::Command;

use crate::machine::*;
use crate::support::*;

/// Runs those of one test target, which the script has copied to `TARGET-tests`.
fn assert_none_skips(is_wanted: impl Fn(&str) -> bool) {
    let list = fs::read_to_string("/test/expected-skips").unwrap();
    let tests: Vec<_> = list
        .lines()
        .filter_map(|line| line.strip_prefix("pmu ")?.split_once(' '))
        .filter(|(target, _)| is_wanted(target))
        .collect();
    assert!(!tests.is_empty());
    for (target, test) in tests {
        let output = Command::new(format!("{target}-tests"))
            .args(["--exact", test])
            .run();
        let [results, skips] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        assert!(results.contains("ok. 1 passed"), "{test}: {results}{skips}");
        assert!(!skips.contains("SKIPPED"), "{skips}");
    }
}

#[test]
#[ignore = "needs an emulated PMU"]
fn those_of_the_binary_run() {
    if runs_on(&[SKYLAKE]) {
        assert_none_skips(|target| target == "cli");
    }
}

/// One of them skips unless it could read counters with `rdpmc`.
#[test]
#[ignore = "needs an emulated PMU"]
fn those_of_the_libraries_run() {
    if runs_on(&[SKYLAKE, ICE_LAKE, SAPPHIRE_RAPIDS, ZEN2, ZEN4]) {
        assert_none_skips(|target| target != "cli");
    }
}
