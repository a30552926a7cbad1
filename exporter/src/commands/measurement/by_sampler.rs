//! Counts a scope with the eBPF sampler, which can also tell its threads apart and see its neighbours.

use std::path::Path;
use std::time::Duration;

use anyhow::bail;
use cpucache_pmu::metric::{CounterReport, MetricReport, Missing, Report, Spread};
use cpucache_pmu::{Measure, Reason, Scope, event};
use cpucache_sampler::{Column, Rule, Snapshot, TargetRow, Template};

use super::TASK_CLOCK;
use crate::commands::subject::cgroup_root;

/// The scope's target. The name is longer than any process's can be.
pub const SUBJECT: &str = "the measured subject";

/// The rule that selects the scope's processes.
pub fn rule(scope: &Scope) -> anyhow::Result<Rule> {
    let mut rule = Rule {
        per_process: false,
        ..Rule::named(Template::fixed(SUBJECT))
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
        _ => bail!("the sampler counts a command, a process or a cgroup"),
    }
    Ok(rule)
}

/// The name that `stat` gives it.
pub fn counter_name(measure: &Measure) -> String {
    match measure {
        Measure::PageFaults => "page-faults".into(),
        other => other.to_string(),
    }
}

/// A target's totals, in the form that counting with perf events gives.
pub fn report(snapshot: &Snapshot, target: &TargetRow, elapsed: Duration) -> Report {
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
