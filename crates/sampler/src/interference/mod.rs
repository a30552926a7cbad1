//! Estimates how many cycles each target lost to its neighbours in an LLC domain, and to whom.
//!
//! Nothing here reads a clock, a file or a counter: the same totals always give the same answer.
//! `docs/interference.md` has the method and its blind spots.

mod baseline;
mod decision;
mod episode;
mod losses;
mod neighbours;
#[cfg(test)]
mod tests;
mod usage;
mod victim;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use losses::Losses;
use neighbours::{Fills, Neighbours};
pub use usage::Usage;
use victim::Victim;

/// How long an interval should be. A burst of one second then covers one whole interval at least.
pub const INTERVAL: Duration = Duration::from_millis(500);

/// A span of time, on a clock that starts with the sampler.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    pub end: Duration,
    pub length: Duration,
}

#[derive(Default)]
pub struct Interference {
    /// By LLC domain and target. Every target is a possible victim.
    victims: BTreeMap<(u32, Arc<str>), Victim>,
    pub losses: Losses,
}

impl Interference {
    /// Takes what each target did in one LLC domain during one interval.
    pub fn observe(&mut self, domain: u32, targets: &[(Arc<str>, Usage)], interval: Interval) {
        let seconds = interval.length.as_secs_f64();
        let fills = targets.iter().map(|(target, usage)| {
            let victim = self.victims.get(&(domain, target.clone()));
            let refill_share = victim.map_or(0.0, |victim| victim.refill_share(usage));
            Fills {
                target: target.clone(),
                all: usage.llc_fills / seconds,
                unprovoked: usage.llc_fills * (1.0 - refill_share) / seconds,
            }
        });
        let fills: Vec<_> = fills.collect();
        let neighbours = Neighbours::of(&fills);

        for ((target, usage), own) in targets.iter().zip(&fills) {
            if !usage.is_large_enough() {
                continue;
            }
            let victim = self.victims.entry((domain, target.clone())).or_default();
            for (culprit, cycles) in victim.observe(usage, &neighbours.without(own), interval) {
                self.losses.add(target, &culprit, cycles, interval.end);
            }
        }
    }

    /// Forgets what is too old to compare with, or to show.
    pub fn expire(&mut self, now: Duration) {
        self.victims.retain(|_, victim| victim.expire(now));
        self.losses.expire(now);
    }
}
