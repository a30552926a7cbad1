//! The commands that answer at once and end: `events`, `doctor` and `convert`.

use std::process::Command;

use cpucache_text::grouped;

use crate::compare::medians;
use crate::rig::Rig;
use crate::rig::process::seconds_to_run;
use crate::table::{Row, Unit};

pub fn measure(rig: &Rig) -> anyhow::Result<Vec<Row>> {
    let cpucache = || Command::new(&rig.options.cpucache);
    let [events, perf_list, doctor] = medians(rig.rounds(10), || {
        Ok([
            seconds_to_run(cpucache().arg("events"))?,
            seconds_to_run(Command::new("perf").arg("list"))?,
            seconds_to_run(cpucache().arg("doctor"))?,
        ])
    })?;
    let mut rows = vec![
        Row::new("`cpucache events`", Unit::Seconds, events).beside("`perf list`", perf_list),
        Row::new("`cpucache doctor`", Unit::Seconds, doctor),
    ];
    for entries in [10, 1000] {
        let file = rig.file("process-exporter.yaml", &process_exporter_config(entries))?;
        let [seconds] = medians(rig.rounds(5), || {
            Ok([seconds_to_run(cpucache().arg("convert").arg(&file))?])
        })?;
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
