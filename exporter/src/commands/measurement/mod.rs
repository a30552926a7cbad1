//! Counts a scope's events and its waits for a CPU, with no more privilege than the scope takes.

pub mod by_sampler;
mod scheduler;
mod threads;

use std::time::Duration;

use anyhow::{Context, bail};
use cpucache_pmu::count::{Builder, Counters, Counts};
use cpucache_pmu::metric::{CounterReport, Missing, Report, Spread};
use cpucache_pmu::{Reason, Scope};
use scheduler::{Account, SchedulerWatch};
pub use threads::ThreadList;

use super::time_split::TimeSplit;

/// The names of the counters that are no hardware events.
pub const TASK_CLOCK: &str = "task-clock";
pub const RUNQUEUE_WAIT: &str = "runqueue_wait";
pub const MIGRATIONS: &str = "migrations";

/// The scheduler's figures are given only if the readings cover this share of the CPU time.
const LEAST_SHARE_READ: f64 = 0.9;
/// The account of a thread that is still on a CPU is behind by up to one tick, which is this long at most.
const LONGEST_TICK: Duration = Duration::from_millis(10);

/// What `stat` counts unless it is told otherwise.
pub fn usual_counters() -> Builder {
    Counters::builder()
        .hierarchy()
        .events(["page-faults", TASK_CLOCK])
}

/// Counters that are running.
pub struct Measurement {
    counters: Counters,
    watch: Option<SchedulerWatch>,
    is_command: bool,
}

/// The outcome of one [`Measurement`].
pub struct Run {
    counts: Counts,
    scheduler: Result<Account, Missing>,
}

/// The means of one run or several.
pub struct Summary {
    pub report: Report,
    pub time_split: Option<TimeSplit>,
}

impl Run {
    /// The share of the CPU time that was in user space, or all of it if that is unknown.
    pub fn user_share(&self) -> f64 {
        let account = self.scheduler.as_ref().ok();
        account.and_then(Account::user_share).unwrap_or(1.0)
    }
}

impl Measurement {
    /// Fails if nothing at all can be counted. The scheduler's accounts are read if `task-clock` is counted, which
    /// tells whether they are complete.
    pub fn start(builder: Builder, scope: &Scope) -> anyhow::Result<Self> {
        let mut counters = builder.scope(scope.clone()).open()?;
        if counters.enabled().next().is_none() {
            let refused = counters
                .requested()
                .iter()
                .filter_map(|it| Some((&it.name, it.unavailable.as_ref()?)));
            // A lack of permission is what the user can mend.
            let (name, why) = refused
                .min_by_key(|(_, why)| why.reason != Reason::NoPermission)
                .context("there is no event to count")?;
            bail!(
                "cannot count `{name}`\n  {}",
                why.advice.replace('\n', "\n  ")
            );
        }
        let watch = if counters.enabled().any(|counter| counter.name == TASK_CLOCK) {
            SchedulerWatch::start(scope).context("cannot start a thread")?
        } else {
            None
        };
        counters.start()?;
        Ok(Self {
            counters,
            watch,
            is_command: matches!(scope, Scope::Command(_)),
        })
    }

    /// Call this before reaping a command, whose account goes with it.
    pub fn finish(mut self) -> anyhow::Result<Run> {
        self.counters.stop()?;
        let account = self.watch.map(SchedulerWatch::finish);
        let counts = self.counters.read()?.clone();
        let lag = if self.is_command {
            Duration::ZERO
        } else {
            LONGEST_TICK
        };
        let task_clock = counts.get(TASK_CLOCK).unwrap_or(0) as f64;
        let scheduler = match account {
            None => Err(not_kept("CONFIG_SCHED_INFO")),
            Some(account) => {
                let share_read = (account.on_cpu as f64 + lag.as_nanos() as f64) / task_clock;
                if share_read < LEAST_SHARE_READ {
                    Err(too_brief(share_read))
                } else {
                    Ok(account)
                }
            }
        };
        Ok(Run { counts, scheduler })
    }
}

fn not_kept(option: &str) -> Missing {
    Missing {
        reason: Reason::NoSuchEvent.as_str(),
        advice: format!("This kernel does not show it in /proc, which takes {option}."),
    }
}

fn too_brief(share_read: f64) -> Missing {
    Missing {
        reason: "brief_threads",
        advice: format!(
            "/proc showed only {:.0}% of the CPU time, as happens when threads end between two readings.\n\
             `sudo cpucache stat --per-thread` misses none.",
            (100.0 * share_read).floor()
        ),
    }
}

/// Takes at least one run, all with the same counters, and whether the hardware ones counted in the kernel too.
pub fn summarise(runs: &[Run], includes_kernel: bool) -> Summary {
    let counts: Vec<_> = runs.iter().map(|run| run.counts.clone()).collect();
    let mut report = Report::of_runs(&counts);
    if report.mean(TASK_CLOCK).is_none() {
        return Summary {
            report,
            time_split: None,
        };
    }
    // A mean over only some of the runs would not go with the other counters' means.
    let over_runs = |figure: fn(&Account) -> Option<f64>| -> Result<Spread, Missing> {
        let mut values = Vec::new();
        for run in runs {
            values.extend(figure(&run.scheduler.clone()?));
        }
        Spread::of(values.into_iter())
            .ok_or_else(|| not_kept("CONFIG_SCHED_DEBUG before Linux 6.15"))
    };
    let wait = over_runs(|account| Some(account.in_run_queue as f64));
    let migrations = over_runs(|account| Some(account.migrations? as f64));
    report.counters.push(CounterReport::new(
        RUNQUEUE_WAIT,
        "schedstat",
        "nanoseconds",
        wait,
    ));
    // `-e migrations` names the kernel's event for the same thing.
    if report
        .counters
        .iter()
        .all(|counter| counter.name != MIGRATIONS)
    {
        report.counters.push(CounterReport::new(
            MIGRATIONS, "sched", "events", migrations,
        ));
    }
    let user_share = over_runs(Account::user_share).map_or(1.0, |share| share.mean);
    let covered_share = if includes_kernel { 1.0 } else { user_share };
    Summary {
        time_split: split_time(&report, covered_share),
        report,
    }
}

/// Stalls are known only for the share of the CPU time that the hardware counters cover.
pub fn split_time(report: &Report, covered_share: f64) -> Option<TimeSplit> {
    let stalled = report
        .memory_stall_share()
        .map(|share| share * covered_share);
    TimeSplit::new(
        report.mean(TASK_CLOCK)?,
        report.mean(RUNQUEUE_WAIT)?,
        stalled,
    )
}
