//! `--per-thread`: counts by thread name.
//!
//! A perf event that threads inherit gives only their sum, so this counts with the eBPF sampler instead.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Context;
use cpucache_pmu::metric::Report;
use cpucache_pmu::plan::Request;
use cpucache_pmu::{Kind, Level, Measure, Scope};
use cpucache_sampler::{Column, Rule, Sampler, Settings, Totals};
use cpucache_text::{Table, decimal, percent, printable, significant, time};

use super::runs::Meter;
use crate::commands::measurement::TASK_CLOCK;
use crate::commands::measurement::by_sampler::{self, counter_name};

pub struct ThreadMeter {
    sampler: Sampler,
    started: Instant,
}

/// The totals and their parts.
pub struct ByThread {
    pub report: Report,
    /// The most CPU time first.
    pub threads: Vec<Thread>,
}

/// All threads of one name, without a pool's numbers.
#[derive(serde::Serialize)]
pub struct Thread {
    name: String,
    /// By the names of the report's counters.
    counts: BTreeMap<String, Option<f64>>,
}

impl ThreadMeter {
    pub fn start(counters: Request, scope: &Scope) -> anyhow::Result<Self> {
        let rule = Rule {
            per_thread: true,
            ..by_sampler::rule(scope)?
        };
        cpucache_sampler::raise_limits();
        let settings = Settings {
            rules: vec![rule],
            counters,
            overhead_budget: None,
            ..Settings::default()
        };
        let sampler = Sampler::start(settings).context("--per-thread counts with eBPF")?;
        Ok(Self {
            sampler,
            started: Instant::now(),
        })
    }
}

impl Meter for ThreadMeter {
    type Result = ByThread;

    fn finish(self) -> anyhow::Result<ByThread> {
        let elapsed = self.started.elapsed();
        let snapshot = self.sampler.snapshot()?;
        let target = snapshot.targets.first().context("nothing was counted")?;
        let mut rows: Vec<_> = snapshot
            .threads
            .iter()
            .filter(|row| !row.totals.cpu_time.is_zero())
            .collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.totals.cpu_time));
        Ok(ByThread {
            report: by_sampler::report(&snapshot, target, elapsed),
            threads: rows
                .iter()
                .map(|row| Thread::new(&row.thread, &row.totals, &snapshot.columns))
                .collect(),
        })
    }
}

impl Thread {
    fn new(name: &str, totals: &Totals, columns: &[Column]) -> Self {
        let mut counts = BTreeMap::from([(
            TASK_CLOCK.to_owned(),
            Some(totals.cpu_time.as_nanos() as f64),
        )]);
        for (column, count) in columns.iter().zip(&totals.counts) {
            counts.insert(
                counter_name(&column.measure),
                count.map(|count| count as f64),
            );
        }
        Self {
            name: name.to_owned(),
            counts,
        }
    }

    pub fn divide(&mut self, units: f64) {
        self.counts
            .values_mut()
            .flatten()
            .for_each(|count| *count /= units);
    }

    fn count(&self, name: &str) -> Option<f64> {
        *self.counts.get(name)?
    }

    fn ratio(&self, part: Measure, whole: Measure) -> Option<f64> {
        Some(self.count(&part.to_string())? / self.count(&whole.to_string())?)
            .filter(|ratio| ratio.is_finite())
    }
}

/// The JSON has every counter. This has those that tell threads apart, and the events of `-e`.
pub fn table(threads: &[Thread], events: &[String], is_divided: bool) -> Table {
    let usual = [
        Measure::LlcFill,
        Measure::Reads(Level::Llc, Kind::Miss),
        Measure::PageFaults,
        Measure::Migrations,
    ];
    let counters: Vec<_> = usual
        .iter()
        .map(counter_name)
        .chain(events.iter().cloned())
        .collect();
    let titles = ["thread", "CPU time", "CPU wait", "IPC", "stalled"].map(String::from);
    let mut table = Table::new(1, titles.into_iter().chain(counters.iter().cloned()));
    for thread in threads {
        let nanoseconds = |name: &str| thread.count(name).map(|count| time(count / 1e9));
        let amount = |name: &String| {
            thread.count(name).map(|count| {
                if is_divided {
                    significant(count)
                } else {
                    decimal(count, 0)
                }
            })
        };
        let cells = [
            Some(printable(&thread.name).into_owned()),
            nanoseconds(TASK_CLOCK),
            nanoseconds(&Measure::RunqueueWait.to_string()),
            thread
                .ratio(Measure::Instructions, Measure::Cycles)
                .map(significant),
            thread
                .ratio(Measure::MemoryStall, Measure::Cycles)
                .map(|share| percent(share.min(1.0))),
        ];
        table.push(cells.into_iter().chain(counters.iter().map(amount)));
    }
    table
}
