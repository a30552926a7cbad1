//! A stretch of disturbed intervals. Its blame is held back until the victim has had time to contradict it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::losses::OTHER;
use super::neighbours::Neighbours;
use super::{INTERVAL, Interval};

/// Blame is released once an episode is this old and has this many disturbed intervals.
const CONFIRMATION_TIME: Duration = Duration::from_secs(10);
const CONFIRMATION_INTERVALS: u32 = 6;
/// An episode ends after this long with no disturbed interval.
const LONGEST_PAUSE: Duration = Duration::from_mins(2);
/// While a victim reloads its working set after a burst, its rise falls to less than this in each interval.
const RECOVERY: f64 = 0.7;
/// A culprit with a smaller share of the recent blame is not named.
const MIN_SHARE: f64 = 0.1;
/// What is left of the recent blame after each disturbed interval.
const DECAY: f64 = 0.95;

pub struct Episode {
    began: Duration,
    last_disturbed: Duration,
    intervals: u32,
    /// The most that the neighbours filled in a disturbed interval.
    peak_fills: f64,
    last_rise: f64,
    /// The neighbours' fills in the latest disturbed intervals, halved for each that has followed.
    recent_fills: f64,
    /// Each culprit's share of those.
    last_shares: BTreeMap<Arc<str>, f64>,
    blame: BTreeMap<Arc<str>, Blame>,
    /// The lost cycles that have not been released, whether blamed on anyone or not.
    held_cycles: f64,
    recent_cycles: f64,
}

#[derive(Default)]
struct Blame {
    held_cycles: f64,
    recent_cycles: f64,
}

impl Episode {
    pub fn new(now: Duration) -> Self {
        Self {
            began: now,
            last_disturbed: now,
            intervals: 0,
            peak_fills: 0.0,
            last_rise: 0.0,
            recent_fills: 0.0,
            last_shares: BTreeMap::new(),
            blame: BTreeMap::new(),
            held_cycles: 0.0,
            recent_cycles: 0.0,
        }
    }

    /// `rise` is the miss ratio less the baseline's.
    pub fn add_disturbed(
        &mut self,
        lost_cycles: f64,
        shares: Vec<(Arc<str>, f64)>,
        rise: f64,
        neighbours: &Neighbours,
        now: Duration,
    ) {
        self.intervals = self.intervals.saturating_add(1);
        self.peak_fills = self.peak_fills.max(neighbours.unprovoked);
        // A miss now may be for a line that was evicted an interval ago. Without that, whoever happens to fill a
        // little just after a burst would get the blame for the burst's tail.
        let is_unbroken = now - self.last_disturbed < 2 * INTERVAL;
        let earlier_fills = if is_unbroken {
            self.recent_fills / 2.0
        } else {
            0.0
        };
        self.recent_fills = earlier_fills + neighbours.unprovoked;
        let weight = neighbours.unprovoked / self.recent_fills;
        self.last_shares.retain(|_, share| {
            *share *= 1.0 - weight;
            *share > 0.001
        });
        for (culprit, share) in shares {
            *self.last_shares.entry(culprit).or_default() += weight * share;
        }
        self.add_recovery(lost_cycles, rise, now);
    }

    /// Whether an interval with no explanation of its own is the tail of the one before.
    pub fn is_recovery(&self, rise: f64, interval: Interval) -> bool {
        interval.end - self.last_disturbed < 2 * interval.length && rise < RECOVERY * self.last_rise
    }

    /// Blames the culprits of the last disturbed interval.
    pub fn add_recovery(&mut self, lost_cycles: f64, rise: f64, now: Duration) {
        self.last_rise = rise;
        self.last_disturbed = now;
        self.held_cycles += lost_cycles;
        self.recent_cycles = DECAY * self.recent_cycles + lost_cycles;
        self.blame.retain(|_, blame| {
            blame.recent_cycles *= DECAY;
            blame.recent_cycles > 0.001 * self.recent_cycles
        });
        for (culprit, share) in &self.last_shares {
            let blame = self.blame.entry(culprit.clone()).or_default();
            blame.held_cycles += lost_cycles * share;
            blame.recent_cycles += lost_cycles * share;
        }
    }

    /// If the victim does well under nearly the same fills, they were not the cause.
    pub fn is_refuted_by_calm_under(&self, neighbours: &Neighbours) -> bool {
        neighbours.unprovoked > 0.8 * self.peak_fills
    }

    pub fn is_over(&self, now: Duration) -> bool {
        now - self.last_disturbed > LONGEST_PAUSE
    }

    pub fn take_confirmed(&mut self, now: Duration) -> Vec<(Arc<str>, f64)> {
        if self.intervals < CONFIRMATION_INTERVALS || now - self.began < CONFIRMATION_TIME {
            return Vec::new();
        }
        let mut confirmed = Vec::new();
        let mut unnamed = std::mem::take(&mut self.held_cycles);
        for (culprit, blame) in &mut self.blame {
            let cycles = std::mem::take(&mut blame.held_cycles);
            if blame.recent_cycles >= MIN_SHARE * self.recent_cycles {
                confirmed.push((culprit.clone(), cycles));
                unnamed -= cycles;
            }
        }
        // The worst come first, because a victim has few series to give.
        confirmed.sort_by(|a, b| b.1.total_cmp(&a.1));
        confirmed.push((OTHER.into(), unnamed));
        confirmed
    }
}
