//! Counts every other process on the machine, to name those that fill the subject's cache.

use std::collections::BTreeSet;

use anyhow::Context;
use cpucache_pmu::Measure;
use cpucache_sampler::{Rule, Sampler, Settings, Template};

use super::evidence::Neighbour;

/// Longer than any process's name can be.
const SUBJECT: &str = "the subject of cpucache why";
const MAX_NEIGHBOURS: usize = 3;

pub struct NeighbourWatch(Sampler);

impl NeighbourWatch {
    /// Takes the subject's processes. It needs the privileges of `serve`.
    pub fn start(pids: &BTreeSet<u32>) -> anyhow::Result<Self> {
        let subject = Rule {
            pids: pids.iter().copied().collect(),
            ..Rule::named(Template::fixed(SUBJECT))
        };
        let settings = Settings {
            rules: vec![subject, Rule::by_comm()],
            ..Settings::default()
        };
        Ok(Self(Sampler::start(settings)?))
    }

    /// Takes the subject's processes again, with those that began meanwhile. The likeliest culprit comes first.
    pub fn finish(self, pids: &BTreeSet<u32>) -> anyhow::Result<Vec<Neighbour>> {
        let snapshot = self.0.snapshot()?;
        let mut own_pids: Vec<_> = pids.iter().copied().collect();
        own_pids.push(std::process::id());
        let memberships = self.0.memberships(&own_pids)?;
        let is_own = |target: &str| {
            target == SUBJECT || memberships.values().any(|it| &*it.target == target)
        };

        let column = |measure| snapshot.column(&measure).context("it is not counted");
        let (cycles, fills) = (column(Measure::Cycles)?, column(Measure::LlcFill)?);
        let (own, others): (Vec<_>, Vec<_>) =
            snapshot.targets.iter().partition(|it| is_own(&it.name));
        let own_cycles: u64 = own.iter().filter_map(|it| it.totals.counts[cycles]).sum();
        anyhow::ensure!(
            others.iter().any(|it| it.totals.counts[fills].is_some()),
            "their fills were not counted"
        );

        let mut neighbours = Vec::new();
        for other in others {
            let losses = snapshot.interference.iter();
            let lost: u64 = losses
                .filter(|it| it.culprit == other.name && is_own(&it.target))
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
}
