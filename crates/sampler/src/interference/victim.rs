//! Follows one target in one LLC domain through its phases.

use std::sync::Arc;
use std::time::Duration;

use super::baseline::Baseline;
use super::decision::{self, Decision};
use super::episode::Episode;
use super::neighbours::Neighbours;
use super::{Interval, Usage};

const MAX_PHASES: usize = 4;
/// A baseline that no undisturbed interval has confirmed for this long may no longer be true.
const BASELINE_LIFETIME: Duration = Duration::from_hours(1);
/// How long it is remembered that a target missed more on its own.
const OWN_PEAK_LIFETIME: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct Victim {
    phases: Vec<Phase>,
}

/// The intervals with about the same LLC accesses per instruction.
struct Phase {
    baseline: Baseline,
    /// The highest miss ratio that it reached lately with no neighbour's help, and when.
    own_peak: Option<(f64, Duration)>,
    /// Whether the miss ratio has risen without explanation, and not come back yet.
    is_in_doubt: bool,
    episode: Option<Episode>,
}

impl Victim {
    /// The share of this interval's misses that its baseline does not have.
    pub fn refill_share(&self, usage: &Usage) -> f64 {
        let Some(index) = self.phase_of(usage).filter(|_| usage.is_large_enough()) else {
            return 0.0;
        };
        let baseline = &self.phases[index].baseline;
        let rise = usage.miss_ratio() - baseline.miss_ratio;
        if rise > baseline.noise() {
            rise / usage.miss_ratio()
        } else {
            0.0
        }
    }

    /// Returns the lost cycles that are now confirmed, by culprit.
    pub fn observe(
        &mut self,
        usage: &Usage,
        neighbours: &Neighbours,
        interval: Interval,
    ) -> Vec<(Arc<str>, f64)> {
        if let Some(index) = self.phase_of(usage) {
            let phase = &mut self.phases[index];
            phase.observe(usage, neighbours, interval);
            let episode = phase.episode.as_mut();
            return episode
                .map(|episode| episode.take_confirmed(interval.end))
                .unwrap_or_default();
        }
        if self.phases.len() == MAX_PHASES {
            // An interval that spans two phases looks like a third, and must not displace a real one.
            self.phases
                .sort_by_key(|phase| (phase.baseline.is_established(), phase.baseline.updated));
            self.phases.remove(0);
        }
        self.phases.push(Phase {
            baseline: Baseline::new(usage, neighbours, interval.end),
            own_peak: None,
            is_in_doubt: false,
            episode: None,
        });
        Vec::new()
    }

    /// Returns whether anything is left.
    pub fn expire(&mut self, now: Duration) -> bool {
        self.phases
            .retain(|phase| now - phase.baseline.updated < BASELINE_LIFETIME);
        for phase in &mut self.phases {
            phase
                .own_peak
                .take_if(|(_, seen)| now - *seen > OWN_PEAK_LIFETIME);
            phase.episode.take_if(|episode| episode.is_over(now));
        }
        !self.phases.is_empty()
    }

    fn phase_of(&self, usage: &Usage) -> Option<usize> {
        let matches =
            self.phases
                .iter()
                .enumerate()
                .filter_map(|(index, Phase { baseline, .. })| {
                    Some((
                        index,
                        !baseline.is_established(),
                        baseline.distance_from(usage)?,
                    ))
                });
        let best = matches.min_by(|a, b| a.1.cmp(&b.1).then(a.2.total_cmp(&b.2)));
        best.map(|(index, ..)| index)
    }
}

impl Phase {
    fn observe(&mut self, usage: &Usage, neighbours: &Neighbours, interval: Interval) {
        let now = interval.end;
        let rise = usage.miss_ratio() - self.baseline.miss_ratio;
        let lost_cycles = decision::lost_cycles(&self.baseline, usage);
        match decision::decide(
            &self.baseline,
            usage,
            neighbours,
            interval.length.as_secs_f64(),
        ) {
            Decision::Undisturbed => {
                self.is_in_doubt = false;
                self.episode
                    .take_if(|episode| episode.is_refuted_by_calm_under(neighbours));
                self.baseline.learn(usage, now);
                self.baseline.tolerate(neighbours);
            }
            Decision::Improved { neighbours_left } => {
                if self.baseline.is_established() && !neighbours_left {
                    self.note_own_peak(self.baseline.miss_ratio, now);
                }
                self.start_again(usage, neighbours, now);
            }
            Decision::Disturbed(shares) if self.may_blame(usage) => {
                let episode = self.episode.get_or_insert_with(|| Episode::new(now));
                episode.add_disturbed(lost_cycles, shares, rise, neighbours, now);
            }
            Decision::Disturbed(_) => {}
            Decision::Unexplained => match &mut self.episode {
                Some(episode) if episode.is_recovery(rise, interval) => {
                    episode.add_recovery(lost_cycles, rise, now)
                }
                _ if self.is_in_doubt || !self.baseline.is_established() => {
                    self.start_again(usage, neighbours, now)
                }
                _ => {
                    self.is_in_doubt = true;
                    self.episode = None;
                }
            },
        }
    }

    fn may_blame(&self, usage: &Usage) -> bool {
        let missed_as_much_alone = self
            .own_peak
            .is_some_and(|(peak, _)| usage.miss_ratio() < 1.2 * peak);
        self.baseline.is_established() && !self.is_in_doubt && !missed_as_much_alone
    }

    fn note_own_peak(&mut self, miss_ratio: f64, now: Duration) {
        if self.own_peak.is_none_or(|(peak, _)| miss_ratio >= peak) {
            self.own_peak = Some((miss_ratio, now));
        }
    }

    /// The target itself has changed, so what was learnt of it no longer holds.
    fn start_again(&mut self, usage: &Usage, neighbours: &Neighbours, now: Duration) {
        self.baseline = Baseline::new(usage, neighbours, now);
        self.is_in_doubt = false;
        self.episode = None;
    }
}
