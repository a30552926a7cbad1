//! What the fork, exec and exit of a process gain in time, and what they cost the exporter.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use aya::sys::{Stats, enable_stats};

use crate::compare::{interleave, median, medians};
use crate::rig::exporter::Exporter;
use crate::rig::process::{batch_seconds, output};
use crate::rig::{FOLLOWED, Rig};
use crate::table::{Row, Unit};

use super::start::regex_targets;

/// Counters that are only open on each CPU are the floor for any tool that keeps them there.
const PEERS: [(&str, &[&str]); 2] = [
    ("`perf stat`", &[]),
    ("`perf stat -a`, which attributes nothing", &["-a"]),
];
/// Until cpucache has looked at a new parent, it counts it in case it is to be followed.
const RECOGNITION_MS: u32 = 550;
const ROUNDS: usize = 15;
const BATCHES: usize = 16;
const BATCH_PROCESSES: usize = 20;

pub fn measure(rig: &Rig) -> anyhow::Result<Vec<Row>> {
    let kinds = [
        ("a followed process", FOLLOWED, rig.config("")),
        ("an unfollowed process", "unfollowed", rig.config("")),
        (
            "a process that 100 regular-expression targets turn down",
            "unfollowed",
            rig.config(&regex_targets("")),
        ),
    ];
    let mut exporter_seconds = [const { Vec::new() }; 3];
    let found = interleave(rig.rounds(ROUNDS), &[0, 1, 2, 3, 4], |kind| {
        let Some(&kind) = kind else {
            return batches(forker(rig, "unfollowed"));
        };
        let Some((_, name, config)) = kinds.get(kind) else {
            let flags = PEERS[kind - kinds.len()].1;
            return batches(rig.under_perf_stat(flags, &forker(rig, "unfollowed")));
        };
        let exporter = Exporter::cpucache(rig, config)?;
        let before = exporter.process.cpu_seconds()?;
        let times = batches(forker(rig, name))?;
        // The scrape makes it finish what it has put off, and is not shared with an earlier collection.
        sleep(Duration::from_millis(20));
        exporter.page()?;
        exporter_seconds[kind]
            .push((exporter.process.cpu_seconds()? - before) / (BATCHES * BATCH_PROCESSES) as f64);
        Ok(times)
    })?;
    let mut rows = Vec::new();
    for (((kind, name, config), added), seconds) in
        kinds.iter().zip(&found.added).zip(exporter_seconds)
    {
        let work = format!(
            "Added to the fork, exec and exit ({}) of {kind}",
            Unit::Seconds.show(found.baseline)
        );
        let row =
            Row::new(work, Unit::Share, added / found.baseline).noise(found.noise / found.baseline);
        let [per_task, open] = [0, 1].map(|peer| found.added[kinds.len() + peer] / found.baseline);
        rows.push(
            row.beside(PEERS[0].0, per_task)
                .also(PEERS[1].0, open)
                .at_most_ratio(1, 2),
        );
        let [programs, reading] =
            profile(rig, name, config)?.map(|seconds| seconds / found.baseline);
        rows.push(Row::new(
            "Of that, inside the eBPF programs",
            Unit::Share,
            programs,
        ));
        rows.push(Row::new(
            "Of that, reading and booking the counters",
            Unit::Share,
            reading,
        ));
        rows.push(Row::new(
            "The exporter's own CPU for each",
            Unit::Seconds,
            median(seconds),
        ));
    }
    Ok(rows)
}

/// The seconds that each process spends in the programs, and in their reads. The switch's runs with interrupts off,
/// where a profiler's timer cannot look.
fn profile(rig: &Rig, name: &str, config: &str) -> anyhow::Result<[f64; 2]> {
    let (exporter, _timing) = (
        Exporter::cpucache(rig, config)?,
        enable_stats(Stats::RunTime)?,
    );
    let spent = || {
        let reading = exporter.current_sum(&["cpucache_sampler_read_seconds_total"])?;
        anyhow::Ok([exporter.process.program_seconds()?, reading])
    };
    medians(rig.rounds(5), || {
        let before = spent()?;
        output(&mut forker(rig, name))?;
        let after = spent()?;
        Ok([0, 1].map(|index| (after[index] - before[index]) / (BATCHES * BATCH_PROCESSES) as f64))
    })
}

fn forker(rig: &Rig, name: &str) -> Command {
    rig.workload(
        name,
        &format!(
            "sleep {RECOGNITION_MS} repeat {BATCHES} report fork {BATCH_PROCESSES} exec /bin/true"
        ),
    )
}

/// The CPU seconds of parent and child for each process, in each batch.
fn batches(mut forker: Command) -> anyhow::Result<Vec<f64>> {
    batch_seconds(&mut forker, BATCH_PROCESSES)
}
