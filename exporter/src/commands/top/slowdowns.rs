//! Who has lately been slowed, by how much and by whom.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cpucache_pmu::Measure;
use cpucache_sampler::Snapshot;
use serde::Serialize;

const WINDOW: Duration = Duration::from_secs(15);
/// The estimator holds back this much of a new loss, and then adds it in one piece.
const HELD_BACK: Duration = Duration::from_secs(10);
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

impl Cycles {
    fn lost_by(&self, victim: &Arc<str>) -> impl Iterator<Item = (&(Arc<str>, Arc<str>), &u64)> {
        let pairs = self.lost.range((victim.clone(), Arc::from(""))..);
        pairs.take_while(move |((name, _), _)| name == victim)
    }
}

/// The snapshots that span the window and the time held back before it, oldest first.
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
        while self.0.get(1).is_some_and(|second| {
            snapshot.elapsed.saturating_sub(second.elapsed) >= WINDOW + HELD_BACK
        }) {
            self.0.pop_front();
        }
    }

    /// The largest share first.
    pub fn worst_first(&self) -> Vec<Slowdown> {
        let Some(last) = self.0.back() else {
            return Vec::new();
        };
        let victims: BTreeSet<_> = last.lost.keys().map(|(victim, _)| victim).collect();
        let mut slowdowns: Vec<_> = victims
            .into_iter()
            .filter_map(|victim| self.slowdown(victim, last))
            .collect();
        slowdowns.sort_by(|a, b| b.lost_share.total_cmp(&a.lost_share));
        slowdowns
    }

    fn slowdown(&self, victim: &Arc<str>, last: &Cycles) -> Option<Slowdown> {
        let first = self.start_for(victim, last);
        let gain = |now: Option<&u64>, before: Option<&u64>| {
            now.unwrap_or(&0).saturating_sub(*before.unwrap_or(&0)) as f64
        };
        let cycles = gain(last.by_target.get(victim), first.by_target.get(victim));
        let mut culprits = Vec::new();
        for (pair, total) in last.lost_by(victim) {
            let share = gain(Some(total), first.lost.get(pair)) / cycles;
            if cycles > 0.0 && share >= LEAST_SHARE {
                culprits.push(Culprit {
                    target: pair.1.to_string(),
                    lost_share: share.min(1.0),
                });
            }
        }
        culprits.sort_by(|a, b| b.lost_share.total_cmp(&a.lost_share));
        (!culprits.is_empty()).then(|| Slowdown {
            target: victim.to_string(),
            lost_share: culprits
                .iter()
                .map(|culprit| culprit.lost_share)
                .sum::<f64>()
                .min(1.0),
            over_seconds: last.elapsed.saturating_sub(first.elapsed).as_secs_f64(),
            culprits,
        })
    }

    /// The window's start. If a new loss arrived within it, the start moves back to cover the time that was held back.
    fn start_for(&self, victim: &Arc<str>, last: &Cycles) -> &Cycles {
        let start = self.before(last, WINDOW);
        let has_same_loss = |other: &&Cycles| other.lost_by(victim).eq(start.lost_by(victim));
        let last_unchanged = self.0.iter().rfind(has_same_loss).unwrap_or(start);
        let began = self.before(last_unchanged, HELD_BACK);
        if began.elapsed < start.elapsed && has_same_loss(&began) {
            began
        } else {
            start
        }
    }

    /// The latest snapshot that is this much older than another, or else the oldest.
    fn before(&self, later: &Cycles, span: Duration) -> &Cycles {
        self.0
            .iter()
            .rfind(|earlier| earlier.elapsed + span <= later.elapsed)
            .unwrap_or(&self.0[0])
    }
}
