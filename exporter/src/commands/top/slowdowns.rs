//! Who has lately been slowed, by how much and by whom.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cpucache_pmu::Measure;
use cpucache_sampler::Snapshot;
use serde::Serialize;

/// The first ten seconds of a loss arrive in one piece, so one interval alone would show more than all its cycles.
const WINDOW: Duration = Duration::from_secs(15);
/// A smaller loss would print as 0%.
const LEAST_SHARE: f64 = 0.005;

#[derive(Debug, Serialize)]
pub struct Slowdown {
    pub target: String,
    /// Of the target's cycles.
    pub lost_share: f64,
    pub over_seconds: f64,
    /// The worst first.
    pub culprits: Vec<Culprit>,
}

#[derive(Debug, Serialize)]
pub struct Culprit {
    pub target: String,
    /// Of the slowed target's cycles.
    pub lost_share: f64,
}

impl fmt::Display for Slowdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (target, percent, seconds) = (&self.target, 100.0 * self.lost_share, self.over_seconds);
        write!(
            f,
            "{target} lost {percent:.0}% of its cycles in {seconds:.0} s to "
        )?;
        if let [only] = &self.culprits[..] {
            return write!(f, "{}.", only.target);
        }
        let named =
            |culprit: &Culprit| format!("{} ({:.0}%)", culprit.target, 100.0 * culprit.lost_share);
        write!(
            f,
            "{}.",
            self.culprits
                .iter()
                .map(named)
                .collect::<Vec<_>>()
                .join(", ")
        )
    }
}

/// The totals of one snapshot.
struct Cycles {
    elapsed: Duration,
    by_target: HashMap<Arc<str>, u64>,
    /// By victim and culprit.
    lost: BTreeMap<(Arc<str>, Arc<str>), u64>,
}

/// The snapshots that span the window, oldest first.
#[derive(Default)]
pub struct Slowdowns(VecDeque<Cycles>);

impl Slowdowns {
    pub fn add(&mut self, snapshot: &Snapshot) {
        let column = snapshot.column(&Measure::Cycles);
        let by_target: HashMap<_, _> = (snapshot.targets.iter())
            .filter_map(|row| Some((row.name.clone(), (*row.totals.counts.get(column?)?)?)))
            .collect();
        // A pair that has left the snapshots can return with its old total, which is no new loss.
        let mut lost = self
            .0
            .back()
            .map(|last| last.lost.clone())
            .unwrap_or_default();
        lost.retain(|(victim, _), _| by_target.contains_key(victim));
        lost.extend(
            snapshot
                .interference
                .iter()
                .map(|row| ((row.target.clone(), row.culprit.clone()), row.cycles)),
        );
        self.0.push_back(Cycles {
            elapsed: snapshot.elapsed,
            by_target,
            lost,
        });
        while self
            .0
            .get(1)
            .is_some_and(|second| snapshot.elapsed.saturating_sub(second.elapsed) >= WINDOW)
        {
            self.0.pop_front();
        }
    }

    /// The largest share first.
    pub fn worst_first(&self) -> Vec<Slowdown> {
        let Some((first, last)) = self.0.front().zip(self.0.back()) else {
            return Vec::new();
        };
        let gain = |now: Option<&u64>, before: Option<&u64>| {
            now.unwrap_or(&0).saturating_sub(*before.unwrap_or(&0)) as f64
        };
        let mut by_victim = BTreeMap::<_, Vec<Culprit>>::new();
        for (pair @ (victim, culprit), total) in &last.lost {
            let lost = gain(Some(total), first.lost.get(pair));
            let cycles = gain(last.by_target.get(victim), first.by_target.get(victim));
            if cycles > 0.0 && lost / cycles >= LEAST_SHARE {
                let culprit = Culprit {
                    target: culprit.to_string(),
                    lost_share: (lost / cycles).min(1.0),
                };
                by_victim.entry(victim).or_default().push(culprit);
            }
        }
        let mut slowdowns = Vec::new();
        for (victim, mut culprits) in by_victim {
            culprits.sort_by(|a, b| b.lost_share.total_cmp(&a.lost_share));
            slowdowns.push(Slowdown {
                target: victim.to_string(),
                lost_share: culprits
                    .iter()
                    .map(|culprit| culprit.lost_share)
                    .sum::<f64>()
                    .min(1.0),
                over_seconds: last.elapsed.saturating_sub(first.elapsed).as_secs_f64(),
                culprits,
            });
        }
        slowdowns.sort_by(|a, b| b.lost_share.total_cmp(&a.lost_share));
        slowdowns
    }
}
