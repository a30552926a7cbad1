//! What a context switch gains in time, and whether it reads the counters.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};

use crate::compare::{Comparison, interleave};
use crate::rally;
use crate::rig::exporter::Exporter;
use crate::rig::process::output;
use crate::rig::{FOLLOWED, Rig};
use crate::table::{Row, Unit};

const ROUNDS: usize = 12;
const NO_BUDGET: &str = "overhead_budget: off";
const CGROUPS: [&str; 2] = ["first", "second"];

#[derive(Clone, Copy, PartialEq)]
enum Pair {
    /// Each in its own cgroup.
    Processes,
    Threads,
    Unfollowed,
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Cpucache(&'static str),
    /// perf launches the pair, which lets the kernel swap their counters instead of stopping and starting them.
    PerTask,
    PerCgroup,
    PerCgroupBpf,
}

impl Method {
    fn name(self) -> &'static str {
        match self {
            Self::Cpucache(_) => "cpucache",
            Self::PerTask => "`perf stat`",
            Self::PerCgroup => "`--for-each-cgroup`",
            Self::PerCgroupBpf => "`--bpf-counters`",
        }
    }
}

pub fn time(rig: &Rig) -> anyhow::Result<Vec<Row>> {
    let mut peers = vec![Method::PerTask, Method::PerCgroup];
    peers.extend(rig.options.perf_bpf.as_ref().map(|_| Method::PerCgroupBpf));
    let compare = |pair, methods: &[Method]| {
        interleave(rig.rounds(ROUNDS), methods, |it| {
            visit(rig, pair, it.copied())
        })
    };
    let row = |between: &str, found: &Comparison, index: usize| {
        let work = format!(
            "Added to a switch of {} between {between}",
            Unit::Seconds.show(found.baseline)
        );
        Row::new(work, Unit::Seconds, found.added[index]).noise(found.noise)
    };
    let beside = |row: Row, found: &Comparison, yardstick: usize| {
        let row = row.beside(peers[yardstick].name(), found.added[yardstick]);
        let others = peers
            .iter()
            .zip(&found.added)
            .filter(|(peer, _)| **peer != peers[yardstick]);
        let row = others.fold(row, |row, (peer, added)| row.also(peer.name(), *added));
        if rig.options.perf_bpf.is_some() {
            row
        } else {
            row.remark("`--bpf-counters`: not measured")
        }
    };

    let (default, ours) = (Method::Cpucache(""), peers.len());
    let processes = compare(
        Pair::Processes,
        &[&peers[..], &[default, Method::Cpucache(NO_BUDGET)]].concat(),
    )?;
    let threads = compare(Pair::Threads, &[&peers[..], &[default]].concat())?;
    let unfollowed = compare(Pair::Unfollowed, &[default])?;
    let cheapest = (0..ours)
        .min_by(|a, b| processes.added[*a].total_cmp(&processes.added[*b]))
        .unwrap_or(0);
    Ok(vec![
        beside(
            row("two followed processes", &processes, ours),
            &processes,
            cheapest,
        )
        .at_most_ratio(1, 2),
        beside(
            row(&format!("them, with `{NO_BUDGET}`"), &processes, ours + 1),
            &processes,
            cheapest,
        ),
        beside(row("two threads of a process", &threads, ours), &threads, 0).at_most_ratio(1, 3),
        row("two unfollowed processes", &unfollowed, 0)
            .beside("`perf stat`, when it counts them", processes.added[0])
            .at_most_ratio(1, 3),
    ])
}

/// A few reads come from the scrapes, and from other tasks that take the CPU meanwhile.
pub fn count_reads(rig: &Rig) -> anyhow::Result<Vec<Row>> {
    const NAPS: usize = 5000;
    let count = |config: &str, command: &mut Command, switches: usize| -> anyhow::Result<f64> {
        let exporter = Exporter::cpucache(rig, config)?;
        let reads = [
            "cpucache_sampler_reads_total",
            "cpucache_sampler_skipped_reads_total",
        ];
        let before = exporter.sum(&reads)?;
        output(command)?;
        Ok((exporter.current_sum(&reads)? - before) / switches as f64)
    };
    let between = |pair| {
        count(
            &rig.config(NO_BUDGET),
            command(rig, pair, &[])?.arg("--pause"),
            rally::SWITCHES,
        )
    };
    let napper = &mut rig.workload(FOLLOWED, &format!("repeat {NAPS} sleep 0.01"));
    // Like the hardware counters, and unlike a clock, this one stands still in idle.
    let still = format!("{NO_BUDGET}\nevents: [minor-faults]");
    let idling = count(&Rig::config_without_padding(&still), napper, 2 * NAPS)?;
    let processes = between(Pair::Processes)?;
    ensure!(
        processes > 0.9,
        "only {processes} reads for each switch between two processes: are they followed?"
    );
    let row = |which: &str, share| {
        Row::new(
            format!("Switches that read the counters, {which}"),
            Unit::Share,
            share,
        )
    };
    Ok(vec![
        row(
            &format!("between two followed processes with `{NO_BUDGET}`"),
            processes,
        ),
        row("between two threads", between(Pair::Threads)?).at_most(0.01),
        row(
            "between two unfollowed processes",
            between(Pair::Unfollowed)?,
        )
        .at_most(0.01),
        row(
            "to idle and back, with counters that stand still in idle",
            idling,
        )
        .at_most(0.01),
    ])
}

fn visit(rig: &Rig, pair: Pair, method: Option<Method>) -> anyhow::Result<Vec<f64>> {
    let (events, cgroups, counts) = (
        rig.events.join(","),
        CGROUPS.join(","),
        rig.file("counts", "")?,
    );
    let mut stat = vec![
        "stat",
        "-x;",
        "-o",
        counts.to_str().context("the scratch folder's name")?,
        "-e",
        &events,
    ];
    stat.extend(rig.has_pmu().then_some("--all-user"));
    let per_cgroup = ["-a", "--for-each-cgroup", &cgroups];
    let perf_bpf = rig
        .options
        .perf_bpf
        .as_deref()
        .and_then(Path::to_str)
        .unwrap_or_default();
    let wrapper = match method {
        None | Some(Method::Cpucache(_)) => Vec::new(),
        Some(Method::PerTask) => [&["perf"], &stat[..]].concat(),
        Some(Method::PerCgroup) => [&["perf"], &stat[..], &per_cgroup].concat(),
        Some(Method::PerCgroupBpf) => {
            [&[perf_bpf], &stat[..], &per_cgroup, &["--bpf-counters"]].concat()
        }
    };
    let _exporter = match method {
        Some(Method::Cpucache(setting)) => Some(Exporter::cpucache(rig, &rig.config(setting))?),
        _ => None,
    };
    let mut rally = command(rig, pair, &wrapper)?;
    // A new process costs what a followed one does until the exporter has read its report.
    let times = output(rally.args((pair == Pair::Unfollowed).then_some("--pause")))?;
    if !wrapper.is_empty() {
        let counts = fs::read_to_string(&counts)?;
        let counted = counts
            .lines()
            .filter(|line| line.starts_with(|first| matches!(first, '1'..='9')))
            .count();
        ensure!(
            counted >= rig.events.len(),
            "{wrapper:?} did not count every event:\n{counts}"
        );
    }
    Ok(times.lines().map(str::parse).collect::<Result<_, _>>()?)
}

fn command(rig: &Rig, pair: Pair, wrapper: &[&str]) -> anyhow::Result<Command> {
    let mut command = Command::new("env");
    command
        .args(wrapper)
        .arg(std::env::current_exe()?)
        .args(["rally", &rig.cpu.to_string()]);
    command.arg(if pair == Pair::Unfollowed {
        "unfollowed"
    } else {
        FOLLOWED
    });
    let cgroups = cgroups()?;
    command.args(if pair == Pair::Threads {
        &cgroups[..1]
    } else {
        &cgroups
    });
    Ok(command)
}

/// Makes them in the hierarchy that perf uses.
fn cgroups() -> anyhow::Result<[PathBuf; 2]> {
    let roots = [
        "/sys/fs/cgroup/perf_event",
        "/sys/fs/cgroup/unified",
        "/sys/fs/cgroup",
    ]
    .map(Path::new);
    let root = roots
        .iter()
        .find(|root| root.join("cgroup.procs").exists())
        .context("no cgroups are mounted")?;
    let folders = CGROUPS.map(|name| root.join(name));
    folders.iter().try_for_each(fs::create_dir_all)?;
    Ok(folders)
}
