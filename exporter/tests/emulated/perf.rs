//! `perf`, as a reader that shares no code with cpucache.

use std::process::Command;

use crate::support::Run;

/// What `perf stat` counts for a command. Events are as perf spells them, such as `r20d1:u`.
#[track_caller]
pub fn stat<const N: usize>(events: [&str; N], command: &[String]) -> [f64; N] {
    let output = Command::new("perf")
        .args(["stat", "-x;", "-e", &events.join(","), "--"])
        .args(command)
        .run();
    let text = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{text}");
    let counts: Vec<f64> = text
        .lines()
        .filter_map(|line| line.split_once(';')?.0.parse().ok())
        .collect();
    counts
        .try_into()
        .unwrap_or_else(|_| panic!("perf did not give one count for each of {events:?}:\n{text}"))
}
