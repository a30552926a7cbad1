//! Cuts the totals by LLC domain into the intervals that the interference estimate compares.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cpucache_pmu::{Kind, Level, Measure};
use foldhash::HashMap;

use super::Columns;
use super::Moment;
use super::columns::Source;
use super::domains::{DomainUsage, Domains};
use crate::interference::{INTERVAL, Interference, Interval, Usage};
use crate::{Column, InterferenceRow};

/// A count that covers less of an interval's CPU time than this is no guide to the rest.
const MIN_COUNTED_SHARE: f64 = 0.1;
/// How long a count per instruction stands in for a counter that is waiting for its next turn.
const RATIO_LIFETIME: Duration = Duration::from_secs(5);

pub struct Intervals {
    /// What has been posted in this interval.
    pub domains: Domains,
    started: Moment,
    last_end: Instant,
    /// Whether a collection has shown which counters there are.
    has_collected: bool,
    /// `None` while a counter that the estimate needs is missing.
    inputs: Option<Inputs>,
    /// The latest count per instruction and its time, by target, domain and column.
    ratios: HashMap<(Arc<str>, u32, usize), (f64, Instant)>,
    interference: Interference,
}

/// The indices of the columns that the estimate reads.
#[derive(Clone, Copy)]
struct Inputs {
    cycles: usize,
    instructions: usize,
    llc_accesses: usize,
    llc_misses: usize,
    /// With the bytes in a cache line.
    llc_fill: Option<(usize, u64)>,
}

impl Inputs {
    fn find(described: &[Column], columns: &Columns) -> Option<Self> {
        let index = |measure: Measure| {
            described
                .iter()
                .position(|column| column.measure == measure && column.unavailable.is_none())
        };
        let llc_fill = index(Measure::LlcFill).and_then(|index| match columns.sources[index] {
            Source::Counters { scale, .. } => Some((index, scale)),
            _ => None,
        });
        Some(Self {
            cycles: index(Measure::Cycles)?,
            instructions: index(Measure::Instructions)?,
            llc_accesses: index(Measure::Reads(Level::Llc, Kind::Access))?,
            llc_misses: index(Measure::Reads(Level::Llc, Kind::Miss))?,
            llc_fill,
        })
    }
}

impl Default for Intervals {
    fn default() -> Self {
        let now = Moment::now();
        Self {
            domains: Domains::default(),
            has_collected: false,
            started: now,
            last_end: now.instant,
            inputs: None,
            ratios: HashMap::default(),
            interference: Interference::default(),
        }
    }
}

impl Intervals {
    /// The columns have changed, so this interval is lost. Baselines and losses stay.
    pub fn restart(&mut self) {
        self.domains.take();
        self.ratios.clear();
        self.inputs = None;
        self.has_collected = false;
    }

    /// When a collection should end this interval. `None` if there is nothing to estimate from, as with no PMU.
    pub fn due(&self) -> Option<Instant> {
        (self.inputs.is_some() || !self.has_collected).then(|| self.last_end + INTERVAL)
    }

    /// Call after each collection.
    pub fn collected(&mut self, described: &[Column], columns: &Columns, now: Instant) {
        if self.due().is_some_and(|due| now < due) {
            return;
        }
        let interval = Interval {
            end: now - self.started.instant,
            length: now - self.last_end,
        };
        let all = self.domains.take();
        self.has_collected = true;
        self.last_end = now;
        let was_ready = self.inputs.is_some();
        self.inputs = Inputs::find(described, columns);
        if let Some(inputs) = self.inputs.filter(|_| was_ready) {
            for domain in all.chunk_by(|a, b| a.domain == b.domain) {
                let targets = domain
                    .iter()
                    .filter_map(|it| Some((it.target.clone(), self.usage(it, inputs, now)?)));
                let targets: Vec<_> = targets.collect();
                self.interference
                    .observe(domain[0].domain, &targets, interval);
            }
        }
        self.ratios
            .retain(|_, (_, seen)| now - *seen < RATIO_LIFETIME);
        self.interference.expire(interval.end);
    }

    pub fn rows(&self) -> Vec<InterferenceRow> {
        let shown = self
            .interference
            .losses
            .shown(self.last_end - self.started.instant);
        let rows = shown.map(|(target, culprit, loss)| InterferenceRow {
            target: target.clone(),
            culprit: culprit.clone(),
            since: self.started.wall + loss.since,
            cycles: loss.cycles,
        });
        rows.collect()
    }

    fn usage(&mut self, seen: &DomainUsage, inputs: Inputs, now: Instant) -> Option<Usage> {
        let instructions = whole_count(seen, inputs.instructions).filter(|&count| count > 0.0)?;
        let mut count = |column: usize| {
            let key = (seen.target.clone(), seen.domain, column);
            let Some(count) = whole_count(seen, column) else {
                return self.ratios.get(&key).map(|(ratio, _)| ratio * instructions);
            };
            self.ratios.insert(key, (count / instructions, now));
            Some(count)
        };
        let llc_misses = whole_count(seen, inputs.llc_misses)?;
        let llc_fills = inputs
            .llc_fill
            .and_then(|(column, line_bytes)| Some(count(column)? / line_bytes as f64));
        Some(Usage {
            cycles: whole_count(seen, inputs.cycles)?,
            instructions,
            llc_accesses: count(inputs.llc_accesses).unwrap_or(0.0),
            llc_misses,
            llc_fills: llc_fills.unwrap_or(llc_misses),
        })
    }
}

/// `events × CPU time / counted time`
fn whole_count(seen: &DomainUsage, column: usize) -> Option<f64> {
    let observed = (*seen.counts.get(column)?)?;
    let share = observed.counted_ns as f64 / seen.cpu_ns as f64;
    (share >= MIN_COUNTED_SHARE).then(|| observed.events as f64 / share)
}
