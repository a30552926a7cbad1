//! The commands that answer at once and end: `events`, `doctor` and `convert`.

use std::ffi::OsStr;
use std::process::Command;

use cpucache_text::grouped;

use crate::compare::medians;
use crate::rig::Rig;
use crate::rig::process::{output, seconds_to};
use crate::table::{Row, Unit};

pub fn measure(rig: &Rig) -> anyhow::Result<Vec<Row>> {
    let cpucache = || Command::new(&rig.options.cpucache);
    let time = |command: &mut Command| seconds_to(|| output(command).map(drop));
    let [events, perf_list, doctor] = medians(rig.rounds(10), || {
        Ok([
            time(cpucache().arg("events"))?,
            time(Command::new("perf").arg("list"))?,
            time(cpucache().arg("doctor"))?,
        ])
    })?;
    let mut rows = vec![
        Row::new("`cpucache events`", Unit::Seconds, events).beside("`perf list`", perf_list),
        Row::new("`cpucache doctor`", Unit::Seconds, doctor),
    ];
    for entries in [10, 1000] {
        let file = rig.file("process-exporter.yaml", &process_exporter_config(entries))?;
        let arguments = [OsStr::new("convert"), file.as_os_str()];
        let [seconds] = medians(rig.rounds(5), || Ok([time(cpucache().args(arguments))?]))?;
        let work = format!("`cpucache convert` of {} entries", grouped(entries));
        rows.push(Row::new(work, Unit::Seconds, seconds));
    }
    Ok(rows)
}

fn process_exporter_config(entries: u64) -> String {
    let entry = |n| {
        format!(
            "- {{name: '{{{{.ExeBase}}}}:{{{{.Matches.Role}}}}', exe: [app{n}], cmdline: ['--role=(?P<Role>\\w+)']}}\n"
        )
    };
    let entries: String = (0..entries).map(entry).collect();
    format!("process_names:\n{entries}")
}
