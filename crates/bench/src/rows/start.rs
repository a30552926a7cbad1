//! The work that goes through every process: a start, a reload and `cpucache check`.

use std::process::Command;

use rustix::process::Signal;

use crate::compare::medians;
use crate::rig::Rig;
use crate::rig::crowd::Crowd;
use crate::rig::exporter::Exporter;
use crate::rig::process::{seconds_to, seconds_to_run};
use crate::table::{Row, Unit};

use super::scrape::PEER;

/// A hundred targets that match nothing here. Another `variant` makes them other patterns.
pub fn regex_targets(variant: &str) -> String {
    let target = |n| {
        format!(
            "- {{name: 'java{n}/{{{{app}}}}', cmdline: ['-jar \\S*?(?P<app>\\w+)-{variant}{n}\\.jar']}}\n"
        )
    };
    (0..100).map(target).collect()
}

pub fn measure(rig: &Rig) -> anyhow::Result<Vec<Row>> {
    let crowd = Crowd::gather(rig, rig.most_processes())?;
    let plain = rig.config(&crowd.limit_setting());
    // They come first, so that every process is tried against them all.
    let with_regexes = |variant| {
        plain.replacen(
            "targets:\n",
            &format!("targets:\n{}", regex_targets(variant)),
            1,
        )
    };
    let start = |config: &str| {
        let exporter = Exporter::cpucache(rig, config)?;
        exporter.expect_processes(crowd.size)?;
        anyhow::Ok(exporter)
    };
    let [ours, peer, regexes, reloading, checking] = medians(rig.rounds(3), || {
        let ours = start(&plain)?.seconds_to_ready;
        let peer = Exporter::process_exporter(rig, &[])?.seconds_to_ready;
        let mut exporter = start(&with_regexes("old"))?;
        let config = rig.file("cpucache.yaml", &with_regexes("new"))?;
        let reloading = seconds_to(|| {
            exporter.process.signal(Signal::HUP)?;
            exporter.process.wait_until("a reload", |it| {
                it.log()
                    .is_ok_and(|log| log.contains("configuration reloaded"))
            })
        })?;
        let mut check = Command::new(&rig.options.cpucache);
        let checking = seconds_to_run(check.args(["check", "--config"]).arg(config))?;
        Ok([ours, peer, exporter.seconds_to_ready, reloading, checking])
    })?;
    Ok(vec![
        Row::new(
            format!("Start to ready at {}", crowd.name()),
            Unit::Seconds,
            ours,
        )
        .beside(PEER, peer)
        .at_most(1.0),
        Row::new(
            "The same with 100 regular-expression targets",
            Unit::Seconds,
            regexes,
        )
        .at_most(1.0),
        Row::new("A reload that changes them all", Unit::Seconds, reloading),
        Row::new(
            "`cpucache check` of that configuration",
            Unit::Seconds,
            checking,
        ),
    ])
}
