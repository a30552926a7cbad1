//! Counts the subject and every other process on the machine, to name those that fill the subject's cache.

use anyhow::Context;
use cpucache_pmu::metric::Report;
use cpucache_pmu::plan::Request;
use cpucache_pmu::{BuiltIn, Level, Measure, Scope};
use cpucache_sampler::{Rule, Sampler, Settings, Snapshot, TargetRow};

use super::evidence::Neighbour;
use crate::commands::measurement::by_sampler::{self, SUBJECT};

const MAX_NEIGHBOURS: usize = 3;

/// It needs the privileges of `serve`.
pub fn watch(scope: &Scope) -> anyhow::Result<Sampler> {
    let others = Rule {
        spares_descendants: true,
        children: false,
        per_process: false,
        ..Rule::by_comm()
    };
    let mut counters = Request::default();
    // No cause rests on it, and it would take turns from those that do.
    counters.built_ins.remove(&BuiltIn::Cache(Level::L1));
    cpucache_sampler::raise_limits();
    Ok(Sampler::start(Settings {
        rules: vec![by_sampler::rule(scope)?, others],
        counters,
        ..Settings::default()
    })?)
}

pub fn report_of_subject(snapshot: &Snapshot) -> anyhow::Result<Report> {
    Ok(by_sampler::report(
        snapshot,
        subject(snapshot)?,
        snapshot.elapsed,
    ))
}

/// The likeliest culprit comes first.
pub fn rank(sampler: &Sampler, snapshot: &Snapshot) -> anyhow::Result<Vec<Neighbour>> {
    let this_command = sampler.memberships(&[std::process::id()])?;
    let is_neighbour = |target: &&TargetRow| {
        &*target.name != SUBJECT && this_command.values().all(|it| it.target != target.name)
    };
    let others: Vec<_> = snapshot.targets.iter().filter(is_neighbour).collect();

    let column = |measure| snapshot.column(&measure).context("it is not counted");
    let (cycles, fills) = (column(Measure::Cycles)?, column(Measure::LlcFill)?);
    let own_cycles = subject(snapshot)?.totals.counts[cycles].unwrap_or(0);
    anyhow::ensure!(
        others.iter().any(|it| it.totals.counts[fills].is_some()),
        "their fills were not counted"
    );

    let mut neighbours = Vec::new();
    for other in others {
        let losses = snapshot.interference.iter();
        let lost: u64 = losses
            .filter(|it| it.culprit == other.name && &*it.target == SUBJECT)
            .map(|it| it.cycles)
            .sum();
        neighbours.push(Neighbour {
            name: other.name.to_string(),
            llc_fill_bytes: other.totals.counts[fills].unwrap_or(0),
            interference_share: lost as f64 / own_cycles.max(1) as f64,
        });
    }
    neighbours.retain(|it| it.llc_fill_bytes > 0);
    neighbours.sort_by(|a, b| {
        let by_interference = b.interference_share.total_cmp(&a.interference_share);
        by_interference.then(b.llc_fill_bytes.cmp(&a.llc_fill_bytes))
    });
    neighbours.truncate(MAX_NEIGHBOURS);
    Ok(neighbours)
}

fn subject(snapshot: &Snapshot) -> anyhow::Result<&TargetRow> {
    let found = snapshot.targets.iter().find(|it| &*it.name == SUBJECT);
    found.context("nothing was counted")
}
