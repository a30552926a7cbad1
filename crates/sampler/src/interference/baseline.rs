//! How a target runs in one of its phases while nobody disturbs it.

use std::sync::Arc;
use std::time::Duration;

use super::Usage;
use super::neighbours::{MAX_SUSPECTS, Neighbours};

/// A neighbour leaves LLC accesses per instruction alone, so a change by more than this factor is another phase.
const SAME_PHASE: f64 = 1.3;
/// A baseline is used for blame after this many intervals.
const MIN_INTERVALS: u32 = 4;
/// The weight of the newest interval in the averages.
const SMOOTHING: f64 = 0.1;
/// Tolerated fills rise quickly and fall slowly, so that harmless bursts are remembered between them.
const TOLERANCE_RISE: f64 = 0.25;
const TOLERANCE_FALL: f64 = 0.03;

#[derive(Clone, Debug)]
pub struct Baseline {
    accesses_per_instruction: f64,
    pub miss_ratio: f64,
    miss_ratio_variance: f64,
    pub cycles_per_instruction: f64,
    /// The neighbours' fills, in lines a second, under which it ran like this.
    pub tolerated: f64,
    /// The same for each of the heaviest neighbours, heaviest first.
    tolerated_by_target: Vec<(Arc<str>, f64)>,
    pub intervals: u32,
    pub updated: Duration,
}

impl Baseline {
    pub fn new(usage: &Usage, neighbours: &Neighbours, now: Duration) -> Self {
        let mut baseline = Self {
            accesses_per_instruction: usage.accesses_per_instruction(),
            miss_ratio: usage.miss_ratio(),
            miss_ratio_variance: 0.0,
            cycles_per_instruction: usage.cycles_per_instruction(),
            tolerated: 0.0,
            tolerated_by_target: Vec::new(),
            intervals: 1,
            updated: now,
        };
        baseline.move_tolerance(neighbours, 1.0);
        baseline
    }

    pub fn is_established(&self) -> bool {
        self.intervals >= MIN_INTERVALS
    }

    /// The factor by which its accesses per instruction differ from an interval's, if both are of one phase.
    pub fn distance_from(&self, usage: &Usage) -> Option<f64> {
        let ratio = usage.accesses_per_instruction() / self.accesses_per_instruction;
        Some(ratio.max(ratio.recip())).filter(|&factor| factor <= SAME_PHASE)
    }

    /// The least change of the miss ratio that is not noise: two points, a fifth, and four standard deviations.
    pub fn noise(&self) -> f64 {
        let deviation = self.miss_ratio_variance.sqrt();
        (0.2 * self.miss_ratio).max(4.0 * deviation).max(0.02)
    }

    pub fn tolerated_from(&self, target: &str) -> f64 {
        let known = &self.tolerated_by_target;
        let entry = known.iter().find(|(name, _)| **name == *target);
        // One that found no place in a full list may have filled as much as the list's last.
        entry
            .or(known.get(MAX_SUSPECTS - 1))
            .map_or(0.0, |(_, fills)| *fills)
    }

    /// Averages in an undisturbed interval.
    pub fn learn(&mut self, usage: &Usage, now: Duration) {
        self.intervals = self.intervals.saturating_add(1);
        self.updated = now;
        let weight = f64::from(self.intervals).recip().max(SMOOTHING);
        let blend = |average: &mut f64, value: f64| *average += weight * (value - *average);
        blend(
            &mut self.miss_ratio_variance,
            (usage.miss_ratio() - self.miss_ratio).powi(2),
        );
        blend(&mut self.miss_ratio, usage.miss_ratio());
        blend(
            &mut self.accesses_per_instruction,
            usage.accesses_per_instruction(),
        );
        blend(
            &mut self.cycles_per_instruction,
            usage.cycles_per_instruction(),
        );
    }

    /// Notes that these fills did no harm.
    pub fn tolerate(&mut self, neighbours: &Neighbours) {
        self.move_tolerance(neighbours, TOLERANCE_RISE);
    }

    fn move_tolerance(&mut self, neighbours: &Neighbours, rise: f64) {
        let follow = |tolerated: &mut f64, fills: f64| {
            let weight = if fills > *tolerated {
                rise
            } else {
                TOLERANCE_FALL
            };
            *tolerated += weight * (fills - *tolerated);
        };
        follow(&mut self.tolerated, neighbours.all);

        let known = &mut self.tolerated_by_target;
        for suspect in &neighbours.suspects {
            if !known.iter().any(|(name, _)| *name == suspect.target) {
                known.push((suspect.target.clone(), 0.0));
            }
        }
        for (name, tolerated) in known.iter_mut() {
            let suspect = neighbours
                .suspects
                .iter()
                .find(|suspect| suspect.target == *name);
            follow(tolerated, suspect.map_or(0.0, |suspect| suspect.all));
        }
        known.sort_by(|a, b| b.1.total_cmp(&a.1));
        known.truncate(MAX_SUSPECTS);
    }
}
