//! The time that `cpucache stat` takes around a command that does nothing.

use std::process::Command;

use crate::compare::medians;
use crate::rig::Rig;
use crate::rig::process::seconds_to_run;
use crate::table::{Row, Unit};

pub fn measure(rig: &Rig) -> anyhow::Result<Vec<Row>> {
    let run = |command: &mut Command| seconds_to_run(command.args(["--", "/bin/true"]));
    let events: Vec<_> = rig
        .events
        .iter()
        .filter(|event| !rig.padding.contains(event))
        .map(String::as_str)
        .collect();
    let [ours, perf] = medians(rig.rounds(100), || {
        Ok([
            run(Command::new(&rig.options.cpucache).arg("stat"))?,
            run(Command::new("perf").args(["stat", "-e", "task-clock", "-e", &events.join(",")]))?,
        ])
    })?;
    let row = Row::new(
        "`cpucache stat -- true`, with the default counters",
        Unit::Seconds,
        ours,
    );
    Ok(vec![row.beside("`perf stat`", perf).at_most_ratio(1, 2)])
}
