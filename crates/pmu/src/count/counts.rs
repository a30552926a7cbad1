//! What counters are, and what they read.

use std::sync::Arc;
use std::time::Duration;

use cpucache_text::same_word;

use super::formula::Metric;
use crate::plan::Zero;
use crate::{Measure, RawCount, Reason, Unavailable};

/// One thing that was asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counter {
    /// The name to look its count up by.
    pub name: String,
    /// What it stands for.
    pub measure: Measure,
    /// The event behind it; empty if this CPU has none.
    pub event: String,
    /// What it counts in, such as `nanoseconds`.
    pub unit: &'static str,
    /// What it counts, in words, if it has a portable name.
    pub description: &'static str,
    /// Whether a software event counts user space only, for lack of the privilege to count the kernel too.
    pub left_kernel_out: bool,
    /// Why it could not be opened.
    pub unavailable: Option<Unavailable>,
    pub(super) scale: u64,
    pub(super) slot: Option<usize>,
    pub(super) addend: Option<usize>,
    pub(super) zero: Zero,
}

/// One counter's result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Count {
    /// The number of events.
    pub value: u64,
    /// The share of the time for which the counter ran. Below 1 it took turns with others, and the value is scaled up.
    pub counted_share: f64,
}

impl Count {
    fn scale(
        RawCount {
            count,
            enabled,
            running,
        }: RawCount,
    ) -> Option<Self> {
        if running >= enabled {
            return Some(Self {
                value: count,
                counted_share: 1.0,
            });
        }
        let value = (u128::from(count) * u128::from(enabled)).checked_div(running.into())?;
        Some(Self {
            value: value.try_into().unwrap_or(u64::MAX),
            counted_share: running as f64 / enabled as f64,
        })
    }
}

/// The results of one read. Clone it to keep it.
#[derive(Clone, Debug)]
pub struct Counts {
    counters: Arc<[Counter]>,
    metrics: Arc<[Metric]>,
    /// `None` where a pinned counter lost its place.
    pub(super) slots: Vec<Option<RawCount>>,
    pub(super) elapsed: Duration,
}

impl Counts {
    pub(super) fn new(counters: Vec<Counter>, metrics: Vec<Metric>, slots: usize) -> Self {
        Self {
            counters: counters.into(),
            metrics: metrics.into(),
            slots: vec![None; slots],
            elapsed: Duration::ZERO,
        }
    }

    /// A counter's value by name. `None` if it was not asked for or not measured.
    pub fn get(&self, name: &str) -> Option<u64> {
        Some(
            self.count(
                self.counters
                    .iter()
                    .find(|counter| same_word(&counter.name, name))?,
            )?
            .value,
        )
    }

    /// A metric's value by name. `None` if it was not added, an input is missing, or it is not a finite number.
    pub fn metric(&self, name: &str) -> Option<f64> {
        self.metrics
            .iter()
            .find(|metric| same_word(metric.name(), name))?
            .of(self)
    }

    /// The wall-clock time for which the counters were started.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// Every counter that was asked for.
    pub fn counters(&self) -> &[Counter] {
        &self.counters
    }

    /// Every metric that was added.
    pub fn metrics(&self) -> &[Metric] {
        &self.metrics
    }

    /// The result of one of [`Counts::counters`], if it was measured.
    pub fn count(&self, counter: &Counter) -> Option<Count> {
        self.scaled(counter)
            .filter(|count| count.value > 0 || counter.zero != Zero::Broken)
    }

    /// Why one of [`Counts::counters`] has no result.
    pub fn why_missing(&self, counter: &Counter) -> Option<Unavailable> {
        counter
            .unavailable
            .clone()
            .or_else(|| match self.scaled(counter) {
                None => Some(Unavailable {
                    reason: Reason::NeverScheduled,
                    advice: NEVER_SCHEDULED.into(),
                }),
                Some(count) => counter.zero.unavailable().filter(|_| count.value == 0),
            })
    }

    fn scaled(&self, counter: &Counter) -> Option<Count> {
        let of_slot = |slot: usize| Count::scale((*self.slots.get(slot)?)?);
        let mut count = of_slot(counter.slot?)?;
        if let Some(slot) = counter.addend {
            let addend = of_slot(slot)?;
            count.value = count.value.saturating_add(addend.value);
            count.counted_share = count.counted_share.min(addend.counted_share);
        }
        count.value = count.value.saturating_mul(counter.scale);
        Some(count)
    }

    /// Results as if they had been read, for tests of what a machine without a PMU cannot count.
    #[cfg(test)]
    pub(crate) fn example(values: &[(&str, u64)], metrics: Vec<Metric>) -> Self {
        let counter = |(slot, &(name, _)): (usize, &(&str, u64))| Counter {
            name: name.into(),
            measure: super::measure_named(name),
            event: name.into(),
            unit: "events",
            description: "",
            left_kernel_out: false,
            unavailable: None,
            scale: 1,
            addend: None,
            zero: Zero::True,
            slot: Some(slot),
        };
        let slots = values
            .iter()
            .map(|&(_, count)| {
                Some(RawCount {
                    count,
                    enabled: 1,
                    running: 1,
                })
            })
            .collect();
        let counters = values.iter().enumerate().map(counter).collect();
        let empty = Self::new(counters, metrics, 0);
        Self {
            slots,
            elapsed: Duration::from_millis(500),
            ..empty
        }
    }
}

const NEVER_SCHEDULED: &str = "They got no time on the PMU. Count fewer events or run for longer, and stop any other \
    program that pins counters.";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_scaled_by_its_time_and_unknown_if_it_never_ran() {
        let scale = |count, enabled, running| {
            Count::scale(RawCount {
                count,
                enabled,
                running,
            })
        };
        assert_eq!(
            scale(10, 100, 25),
            Some(Count {
                value: 40,
                counted_share: 0.25
            })
        );
        assert_eq!(scale(0, 100, 0), None);
        assert_eq!(
            scale(0, 0, 0),
            Some(Count {
                value: 0,
                counted_share: 1.0
            })
        );
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..1000 {
            let (count, enabled, running) = (random.u64(..), random.u64(..), random.u64(1..));
            let scaled = scale(count, enabled, running).unwrap();
            assert!(scaled.value >= count && (0.0..=1.0).contains(&scaled.counted_share));
        }
    }
}
