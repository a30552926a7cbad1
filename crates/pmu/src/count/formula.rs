//! Formulas over counts. The module `metric` publishes them.

use std::fmt;
use std::sync::Arc;

use super::Counts;
use crate::{Error, Kind, Level, Measure};

type Formula = dyn Fn(&Counts) -> Option<f64> + Send + Sync;

/// A named formula over counters. Adding it to a [`Builder`](crate::count::Builder) adds the counters that it needs.
#[derive(Clone)]
pub struct Metric {
    name: String,
    events: Vec<String>,
    formula: Arc<Formula>,
}

impl Metric {
    /// The input that stands for the elapsed time.
    pub const SECONDS: &str = "seconds";

    /// A metric whose formula gets the values of its inputs, which are events' names or [`Metric::SECONDS`].
    pub fn new<const N: usize>(
        name: impl Into<String>,
        inputs: [&str; N],
        formula: impl Fn([f64; N]) -> f64 + Send + Sync + 'static,
    ) -> Self {
        let inputs = inputs.map(str::to_owned);
        let events = inputs
            .iter()
            .filter(|input| *input != Self::SECONDS)
            .cloned()
            .collect();
        let formula = move |counts: &Counts| {
            let mut values = [counts.elapsed().as_secs_f64(); N];
            for (value, event) in values
                .iter_mut()
                .zip(&inputs)
                .filter(|(_, input)| *input != Self::SECONDS)
            {
                *value = counts.get(event)? as f64;
            }
            Some(formula(values)).filter(|value| value.is_finite())
        };
        Self {
            name: name.into(),
            events,
            formula: Arc::new(formula),
        }
    }

    /// `seconds`, `cpus_used`, `cycles_per_instruction`, `instructions_per_cycle`, `branch_miss_ratio`,
    /// `memory_stall_share`, and for `l1`, `l2` and `llc`: `LEVEL_miss_ratio` and `LEVEL_misses_per_thousand_instructions`.
    pub fn built_in() -> Vec<Self> {
        let ratio = |[misses, accesses]: [f64; 2]| {
            CacheReads {
                accesses: Some(accesses),
                misses: Some(misses),
            }
            .miss_ratio()
            .unwrap_or(f64::NAN)
        };
        let mut metrics = vec![
            Self::new("seconds", [Self::SECONDS], |[seconds]| seconds),
            Self::new(
                "cpus_used",
                ["task-clock", Self::SECONDS],
                |[nanoseconds, seconds]| nanoseconds / 1e9 / seconds,
            ),
            Self::new(
                "cycles_per_instruction",
                ["cycles", "instructions"],
                |[cycles, done]| cycles / done,
            ),
            Self::instructions_per_cycle(),
            Self::new("branch_miss_ratio", ["branch-misses", "branches"], ratio),
            Self::new(
                "memory_stall_share",
                ["memory_stall", "cycles"],
                |[stalled, cycles]| stall_share(stalled, cycles).unwrap_or(f64::NAN),
            ),
        ];
        for level in Level::ALL {
            let [accesses, misses] = Kind::ALL.map(|kind| Measure::Reads(level, kind).to_string());
            let per_thousand = format!("{}_misses_per_thousand_instructions", level.as_str());
            metrics.push(Self::new(
                format!("{}_miss_ratio", level.as_str()),
                [&misses, &accesses],
                ratio,
            ));
            metrics.push(Self::new(
                per_thousand,
                [&misses, "instructions"],
                |[misses, done]| 1e3 * misses / done,
            ));
        }
        metrics
    }

    /// One of [`Metric::built_in`].
    pub fn named(name: &str) -> Result<Self, Error> {
        let all = Self::built_in();
        all.iter()
            .find(|metric| cpucache_text::same_word(&metric.name, name))
            .cloned()
            .ok_or_else(|| {
                let names: Vec<_> = all.iter().map(Self::name).collect();
                Error::Invalid(format!(
                    "there is no metric `{name}`; the built-in ones are {}",
                    names.join(", ")
                ))
            })
    }

    pub(crate) fn instructions_per_cycle() -> Self {
        Self::new(
            "instructions_per_cycle",
            ["instructions", "cycles"],
            |[done, cycles]| done / cycles,
        )
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The events that it needs.
    pub fn events(&self) -> &[String] {
        &self.events
    }

    /// Its value. `None` if an input was not measured, or the result is not a finite number.
    pub fn of(&self, counts: &Counts) -> Option<f64> {
        (self.formula)(counts)
    }
}

impl fmt::Debug for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metric")
            .field("name", &self.name)
            .field("events", &self.events)
            .finish_non_exhaustive()
    }
}

/// The share of the cycles that waited for memory. Counters that took turns can put the stalls a little above the cycles.
pub fn stall_share(stalled: f64, cycles: f64) -> Option<f64> {
    (cycles > 0.0).then(|| (stalled / cycles).min(1.0))
}

/// One cache level's reads, and what follows from them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CacheReads {
    /// Reads that reached the level.
    pub accesses: Option<f64>,
    /// Reads that it could not serve.
    pub misses: Option<f64>,
}

impl CacheReads {
    /// Accesses less misses, and never below zero.
    pub fn hits(self) -> Option<f64> {
        Some((self.accesses? - self.misses?).max(0.0))
    }

    /// Whether misses exceed accesses, as when the two events count different things or took turns on the PMU.
    pub fn is_unreliable(self) -> bool {
        self.misses
            .zip(self.accesses)
            .is_some_and(|(misses, accesses)| misses > accesses)
    }

    /// The share of accesses that missed. `None` if there were none, or the counts are unreliable.
    pub fn miss_ratio(self) -> Option<f64> {
        Some(self.misses? / self.accesses?).filter(|ratio| *ratio <= 1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_metrics_follow_from_the_counts_or_are_absent() {
        let values = [
            ("cycles", 3000),
            ("instructions", 2000),
            ("l1_access", 400),
            ("l1_miss", 100),
            ("llc_access", 5),
            ("llc_miss", 6),
            ("branches", 0),
            ("branch-misses", 0),
        ];
        let counts = Counts::example(&values, Metric::built_in());
        let known: Vec<_> = counts
            .metrics()
            .iter()
            .filter_map(|it| Some((it.name(), it.of(&counts)?)))
            .collect();
        let expected = [
            ("seconds", 0.5),
            ("cycles_per_instruction", 1.5),
            ("instructions_per_cycle", 2.0 / 3.0),
            ("l1_miss_ratio", 0.25),
            ("l1_misses_per_thousand_instructions", 50.0),
            ("llc_misses_per_thousand_instructions", 3.0),
        ];
        assert_eq!(known, expected);
        assert!(
            Metric::named("cpi")
                .unwrap_err()
                .to_string()
                .contains("cycles_per_instruction")
        );
    }
}
