//! `--per-thread`: counts by thread name.
//!
//! A perf event that threads inherit gives only their sum, so this counts with the eBPF sampler instead.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use cpucache_pmu::metric::{CounterReport, MetricReport, Missing, Report, Spread};
use cpucache_pmu::plan::Request;
use cpucache_pmu::{Kind, Level, Measure, Reason, Scope, event};
use cpucache_sampler::{Column, Rule, Sampler, Settings, Snapshot, TargetRow, Template, Totals};
use cpucache_text::{Table, decimal, percent, printable, significant, time};

use super::runs::Meter;
use crate::commands::measurement::TASK_CLOCK;
use crate::commands::subject::cgroup_root;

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
        let mut rule = Rule {
            per_process: false,
            per_thread: true,
            ..Rule::named(Template::fixed("subject"))
        };
        match scope {
            Scope::Command(pid) | Scope::Process(pid) | Scope::ProcessTree(pid) => {
                rule.pids = vec![*pid]
            }
            Scope::Cgroup(folder) => {
                let path = Path::new("/").join(folder.strip_prefix(cgroup_root()?)?);
                rule.cgroup = vec![path.display().to_string()];
                // A child that leaves the cgroup is no longer part of it.
                rule.children = false;
            }
            _ => bail!("threads are counted for a command, a process or a cgroup"),
        }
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
            report: report(&snapshot, target, elapsed),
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

/// The name that `stat` gives it without `--per-thread`.
fn counter_name(measure: &Measure) -> String {
    match measure {
        Measure::PageFaults => "page-faults".into(),
        other => other.to_string(),
    }
}

fn report(snapshot: &Snapshot, target: &TargetRow, elapsed: Duration) -> Report {
    let once = |value: f64| Spread {
        mean: value,
        min: value,
        max: value,
        deviation: None,
    };
    let cpu_time = target.totals.cpu_time;
    let mut counters = Vec::new();
    for (at, column) in snapshot.columns.iter().enumerate() {
        let name = counter_name(&column.measure);
        let unit = match column.measure {
            Measure::RunqueueWait => "nanoseconds",
            _ => event::describe(&name).map_or("events", |described| described.unit),
        };
        let count = target.totals.counts[at]
            .map(|count| once(count as f64))
            .ok_or_else(|| missing(column));
        let mut counter = CounterReport::new(&name, &column.event, unit, count);
        if let Some(counted) = target.counted[at].filter(|&counted| counted < cpu_time) {
            counter.counted_share = counter.count.map(|_| counted.div_duration_f64(cpu_time));
        }
        counters.push(counter);
    }
    counters.push(CounterReport::new(
        TASK_CLOCK,
        "sched_switch",
        "nanoseconds",
        Ok(once(cpu_time.as_nanos() as f64)),
    ));
    let mut report = Report::of_counters(1, Some(once(elapsed.as_secs_f64())), counters);
    let ipc = report
        .mean("instructions")
        .zip(report.mean("cycles").filter(|&cycles| cycles > 0.0));
    report.metrics.push(MetricReport {
        name: "instructions_per_cycle".into(),
        value: ipc.map(|(instructions, cycles)| once(instructions / cycles)),
    });
    report
}

fn missing(column: &Column) -> Missing {
    match &column.unavailable {
        Some(why) => Missing {
            reason: why.reason.as_str(),
            advice: why.advice.clone(),
        },
        None => Missing {
            reason: Reason::NeverScheduled.as_str(),
            advice: "The run ended before their turn on the PMU.".into(),
        },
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
