//! The cache hierarchy and the other counts of one run or several, ready to print or serialise.

use cpucache_text::same_word;
use serde::{Deserialize, Serialize};

use crate::count::formula::{CacheReads, stall_share};
use crate::count::{Counter, Counts, measure_named};
use crate::{Kind, Level, Measure};

/// The cache hierarchy and the other counts of one run, or their means over several. It prints as the table of
/// `cpucache stat`, and serialises as its JSON.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    /// How many runs there were.
    pub runs: usize,
    /// The units of work that counts and times are divided by.
    pub per: Option<f64>,
    /// The elapsed time.
    pub seconds: Option<Spread>,
    /// The levels that were asked for, nearest to the core first.
    pub levels: Vec<LevelReport>,
    /// Every counter that was asked for.
    pub counters: Vec<CounterReport>,
    /// Every metric that was added.
    pub metrics: Vec<MetricReport>,
}

/// One cache level. What was not measured is `None`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LevelReport {
    /// `l1`, `l2` or `llc`.
    pub level: &'static str,
    /// Reads that reached it.
    pub accesses: Option<f64>,
    /// Accesses less misses, and never below zero.
    pub hits: Option<f64>,
    /// Reads that it could not serve.
    pub misses: Option<f64>,
    /// From 0 to 1.
    pub miss_ratio: Option<f64>,
    /// Misses for each thousand instructions.
    pub misses_per_thousand_instructions: Option<f64>,
    /// Whether misses exceed accesses, so that hits were clamped.
    pub unreliable: bool,
}

/// One counter.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CounterReport {
    /// Its name.
    pub name: String,
    /// The event behind it.
    pub event: String,
    /// What it counts in.
    pub unit: &'static str,
    /// Its count, over the runs that measured it.
    pub count: Option<Spread>,
    /// The share of the time for which it ran; the rest is scaled.
    pub counted_share: Option<f64>,
    /// Why there is no count.
    pub missing: Option<Missing>,
    #[serde(skip)]
    pub(super) level: Option<Level>,
    #[serde(skip)]
    pub(super) left_kernel_out: bool,
}

/// Why a counter has no count.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Missing {
    /// One of the labels of [`Reason`](crate::Reason).
    pub reason: &'static str,
    /// The cause and its remedy in words.
    pub advice: String,
}

/// One metric.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MetricReport {
    /// Its name.
    pub name: String,
    /// Its value, over the runs that have one.
    pub value: Option<Spread>,
}

/// A quantity over several runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    /// The mean.
    pub mean: f64,
    /// The least.
    pub min: f64,
    /// The greatest.
    pub max: f64,
    /// The sample standard deviation. One run has none.
    pub deviation: Option<f64>,
}

impl Spread {
    /// `None` if there are no values.
    pub fn of(values: impl Iterator<Item = f64> + Clone) -> Option<Self> {
        let (min, max) = (
            values.clone().reduce(f64::min)?,
            values.clone().reduce(f64::max)?,
        );
        let runs = values.clone().count() as f64;
        let mean = values.clone().sum::<f64>() / runs;
        let squares: f64 = values.map(|value| (value - mean).powi(2)).sum();
        Some(Self {
            mean,
            min,
            max,
            deviation: (runs > 1.0).then(|| (squares / (runs - 1.0)).sqrt()),
        })
    }

    /// The standard deviation as a share of the mean. One run has none.
    pub fn relative_deviation(self) -> Option<f64> {
        let deviation = self.deviation?;
        Some(if deviation == 0.0 {
            0.0
        } else {
            deviation / self.mean.abs()
        })
    }

    fn divide(&mut self, units: f64) {
        let values = [&mut self.mean, &mut self.min, &mut self.max]
            .into_iter()
            .chain(&mut self.deviation);
        values.for_each(|value| *value /= units);
    }
}

impl Report {
    /// The report of one run.
    pub fn of(counts: &Counts) -> Self {
        Self::of_runs(std::slice::from_ref(counts))
    }

    /// The report of several runs with the same counters.
    pub fn of_runs(runs: &[Counts]) -> Self {
        let (counters, metrics) = runs
            .first()
            .map_or((&[][..], &[][..]), |run| (run.counters(), run.metrics()));
        let counters: Vec<_> = counters
            .iter()
            .map(|counter| CounterReport::of(counter, runs))
            .collect();
        let metric = |metric: &super::Metric| MetricReport {
            name: metric.name().to_owned(),
            value: Spread::of(runs.iter().filter_map(|run| metric.of(run))),
        };
        let seconds = Spread::of(runs.iter().map(|run| run.elapsed().as_secs_f64()));
        Self {
            metrics: metrics.iter().map(metric).collect(),
            ..Self::of_counters(runs.len(), seconds, counters)
        }
    }

    /// The report of counts from any source, with no metrics.
    pub fn of_counters(runs: usize, seconds: Option<Spread>, counters: Vec<CounterReport>) -> Self {
        let was_asked_for =
            |&level: &Level| counters.iter().any(|counter| counter.level == Some(level));
        Self {
            runs,
            per: None,
            seconds,
            levels: Level::ALL
                .into_iter()
                .filter(was_asked_for)
                .map(|it| LevelReport::of(it, &counters))
                .collect(),
            metrics: Vec::new(),
            counters,
        }
    }

    /// The mean of a counter, if it was measured.
    pub fn mean(&self, name: &str) -> Option<f64> {
        let counter = self
            .counters
            .iter()
            .find(|counter| same_word(&counter.name, name))?;
        Some(counter.count?.mean)
    }

    /// The share of the cycles that waited for memory, if both were measured.
    pub fn memory_stall_share(&self) -> Option<f64> {
        let [stalled, cycles] =
            [Measure::MemoryStall, Measure::Cycles].map(|measure| self.mean(&measure.to_string()));
        stall_share(stalled?, cycles?)
    }

    /// Divides counts and times by a number of units of work, such as packets or requests. Ratios and metrics stay.
    ///
    /// # Panics
    /// If `units` is not a finite number above zero.
    #[must_use]
    pub fn per(mut self, units: f64) -> Self {
        assert!(
            units.is_finite() && units > 0.0,
            "the units of work must be a number above zero"
        );
        let reads = self
            .levels
            .iter_mut()
            .flat_map(|level| [&mut level.accesses, &mut level.hits, &mut level.misses]);
        reads.flatten().for_each(|value| *value /= units);
        let counts = self.counters.iter_mut().map(|counter| &mut counter.count);
        counts
            .chain([&mut self.seconds])
            .flatten()
            .for_each(|spread| spread.divide(units));
        Self {
            per: Some(self.per.unwrap_or(1.0) * units),
            ..self
        }
    }
}

impl CounterReport {
    /// A figure from another source than [`Counters`](crate::count::Counters), which was counted all the time.
    pub fn new(
        name: &str,
        event: &str,
        unit: &'static str,
        count: Result<Spread, Missing>,
    ) -> Self {
        Self {
            name: name.to_owned(),
            event: event.to_owned(),
            unit,
            count: count.as_ref().ok().copied(),
            counted_share: count.is_ok().then_some(1.0),
            missing: count.err(),
            level: level_of(&measure_named(name)),
            left_kernel_out: false,
        }
    }

    fn of(counter: &Counter, runs: &[Counts]) -> Self {
        let in_each_run = runs
            .iter()
            .map(|run| run.count(run.counters().iter().find(|it| it.name == counter.name)?));
        let count = Spread::of(
            in_each_run
                .clone()
                .flatten()
                .map(|count| count.value as f64),
        );
        let shares = in_each_run.map(|count| count.map_or(0.0, |count| count.counted_share));
        let missing = runs[0].why_missing(counter).filter(|_| count.is_none());
        Self {
            name: counter.name.clone(),
            event: counter.event.clone(),
            unit: counter.unit,
            left_kernel_out: counter.left_kernel_out,
            counted_share: count.and(Spread::of(shares)).map(|share| share.mean),
            count,
            missing: missing.map(|it| Missing {
                reason: it.reason.as_str(),
                advice: it.advice,
            }),
            level: level_of(&counter.measure),
        }
    }
}

fn level_of(measure: &Measure) -> Option<Level> {
    match measure {
        Measure::Reads(level, _) => Some(*level),
        _ => None,
    }
}

impl LevelReport {
    fn of(level: Level, counters: &[CounterReport]) -> Self {
        let mean = |measure: Measure| {
            Some(
                counters
                    .iter()
                    .find(|it| it.name == measure.to_string())?
                    .count?
                    .mean,
            )
        };
        let [accesses, misses] = Kind::ALL.map(|kind| mean(Measure::Reads(level, kind)));
        let reads = CacheReads { accesses, misses };
        let instructions = mean(Measure::Instructions).filter(|&instructions| instructions > 0.0);
        Self {
            level: level.as_str(),
            accesses,
            hits: reads.hits(),
            misses,
            miss_ratio: reads.miss_ratio(),
            misses_per_thousand_instructions: misses
                .zip(instructions)
                .map(|(misses, done)| 1e3 * misses / done),
            unreliable: reads.is_unreliable(),
        }
    }
}
