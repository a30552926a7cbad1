//! The definition of every metric family.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use cpucache_pmu::Measure;
use cpucache_sampler::{Health, Snapshot};

use super::MetricsReport;
use super::family::Kind::{Counter, Gauge};
use super::family::Unit::{Bytes, Seconds, Things};
use super::family::{Family, Kind, Series, Unit, Value};
use super::scope::Quantity::{Columns, Field};
use super::scope::{Scope, container_labels};

/// Every family, in the order of the output.
pub static FAMILIES: LazyLock<Vec<Family>> = LazyLock::new(|| {
    let totals = Scope::ALL.into_iter().flat_map(totals);
    totals
        .chain(owners())
        .chain(interference())
        .chain(machine())
        .chain(sampler())
        .chain(exporter())
        .chain(otlp())
        .collect()
});

/// The families that every scope has.
pub(super) fn totals(scope: Scope) -> Vec<Family> {
    let family = |name, unit, help, quantity| {
        let name = format!("cpucache.{}.{name}", scope.as_str());
        Family::new(name, Counter, unit, help, move |report, visit| {
            scope.visit(&report.snapshot, quantity, visit)
        })
    };
    vec![
        family(
            "reads",
            Things("{read}"),
            "Data-cache reads that reached a level (kind access) and that it could not serve (kind miss).",
            Columns(|measure| match measure {
                Measure::Reads(level, kind) => {
                    Some(vec![("level", level.as_str()), ("kind", kind.as_str())])
                }
                _ => None,
            }),
        ),
        family(
            "llc_fill",
            Bytes,
            "What loads, stores and prefetches brought in from memory. This is what evicts others' data.",
            Columns(|m| (*m == Measure::LlcFill).then(Vec::new)),
        ),
        family(
            "memory_stall_cycles",
            Things("{cycle}"),
            "Cycles in which the core waited for a load.",
            Columns(|m| (*m == Measure::MemoryStall).then(Vec::new)),
        ),
        family(
            "cycles",
            Things("{cycle}"),
            "CPU cycles.",
            Columns(|m| (*m == Measure::Cycles).then(Vec::new)),
        ),
        family(
            "instructions",
            Things("{instruction}"),
            "Retired instructions.",
            Columns(|m| (*m == Measure::Instructions).then(Vec::new)),
        ),
        family(
            "cpu",
            Seconds,
            "Time on a CPU, in user space and in the kernel.",
            Field(|t| t.cpu_time.into()),
        ),
        family(
            "runqueue_wait",
            Seconds,
            "Time that threads were ready to run and had no CPU.",
            Columns(|m| (*m == Measure::RunqueueWait).then(Vec::new)),
        ),
        family(
            "migrations",
            Things("{migration}"),
            "Times that a thread moved to another CPU.",
            Columns(|m| (*m == Measure::Migrations).then(Vec::new)),
        ),
        family(
            "context_switches",
            Things("{context_switch}"),
            "Times that a thread left a CPU.",
            Field(|t| t.context_switches.into()),
        ),
        family(
            "page_faults",
            Things("{fault}"),
            "Minor and major page faults.",
            Columns(|m| (*m == Measure::PageFaults).then(Vec::new)),
        ),
        family(
            "events",
            Things("{event}"),
            "Counts of the further events named in the configuration.",
            Columns(|measure| match measure {
                Measure::Event(name) => Some(vec![("event", name)]),
                _ => None,
            }),
        ),
    ]
}

pub(super) fn owners() -> Vec<Family> {
    let processes = Things("{process}");
    vec![
        Family::new(
            "cpucache.target.processes",
            Gauge,
            processes,
            "Processes alive.",
            |report, visit| {
                report.snapshot.targets.iter().try_for_each(|row| {
                    let owner = &[("target", &*row.name)];
                    visit(Series {
                        owner,
                        detail: &[],
                        since: row.since,
                        value: row.processes.into(),
                    })
                })
            },
        ),
        Family::new(
            "cpucache.container.processes",
            Gauge,
            processes,
            "Processes alive.",
            |report, visit| {
                report.snapshot.containers.iter().try_for_each(|row| {
                    let owner = &container_labels(&row.target, &row.container);
                    visit(Series {
                        owner,
                        detail: &[],
                        since: row.since,
                        value: row.processes.into(),
                    })
                })
            },
        ),
        Family::new(
            "cpucache.target.counted",
            Counter,
            Seconds,
            "CPU time during which a counter really ran. Its count for the rest of the CPU time is an estimate.",
            |report, visit| {
                let counters = counters(&report.snapshot);
                for row in &report.snapshot.targets {
                    for (counter, at) in &counters {
                        let Some(&Some(counted)) = row.counted.get(*at) else {
                            continue;
                        };
                        let (owner, detail) =
                            (&[("target", &*row.name)], &[("counter", counter.as_str())]);
                        visit(Series {
                            owner,
                            detail,
                            since: row.since,
                            value: counted.into(),
                        })?;
                    }
                }
                ControlFlow::Continue(())
            },
        ),
    ]
}

pub(super) fn interference() -> Vec<Family> {
    vec![Family::new(
        "cpucache.target.interference_cycles",
        Counter,
        Things("{cycle}"),
        "An estimate of the cycles that the target lost to the culprit's use of a cache that they share.",
        |report, visit| {
            report.snapshot.interference.iter().try_for_each(|row| {
                visit(Series {
                    owner: &[("target", &*row.target)],
                    detail: &[("culprit", &*row.culprit)],
                    since: row.since,
                    value: row.cycles.into(),
                })
            })
        },
    )]
}

pub(super) fn machine() -> Vec<Family> {
    vec![
        Family::new(
            "cpucache.counter.available",
            Gauge,
            Unit::None,
            "1 if a counter is running, or 0 with the reason why not.",
            |report, visit| {
                counters(&report.snapshot)
                    .iter()
                    .try_for_each(|(counter, at)| {
                        let column = &report.snapshot.columns[*at];
                        let reason = column
                            .unavailable
                            .as_ref()
                            .map_or("", |why| why.reason.as_str());
                        let labels = [
                            ("counter", counter.as_str()),
                            ("event", &column.event),
                            ("reason", reason),
                        ];
                        visit(Series::global(
                            report,
                            &labels,
                            column.unavailable.is_none(),
                        ))
                    })
            },
        ),
        Family::new(
            "cpucache.cpu.info",
            Gauge,
            Unit::None,
            "The CPU that the cache events were chosen for. Always 1.",
            |report, visit| {
                let labels = [
                    ("vendor", &*report.snapshot.cpu_vendor),
                    ("family", &*report.snapshot.cpu_family),
                ];
                visit(Series::global(report, &labels, true))
            },
        ),
    ]
}

pub(super) fn sampler() -> Vec<Family> {
    let family = |name, kind, unit, help, read: fn(&Health) -> Value| {
        Family::new(
            format!("cpucache.sampler.{name}"),
            kind,
            unit,
            help,
            move |report, visit| visit(Series::global(report, &[], read(&report.snapshot.health))),
        )
    };
    let (reads, processes) = (Things("{read}"), Things("{process}"));
    vec![
        family(
            "reads",
            Counter,
            reads,
            "Times that a CPU's counters were read.",
            |h| h.counter_reads.into(),
        ),
        family(
            "read",
            Counter,
            Seconds,
            "CPU time spent reading counters.",
            |h| h.counter_read_time.into(),
        ),
        family(
            "skipped_reads",
            Counter,
            reads,
            "Reads left out to stay under overhead_budget.",
            |h| h.skipped_reads.into(),
        ),
        family(
            "missed_switches",
            Counter,
            Things("{context_switch}"),
            "Context switches that the kernel did not report.",
            |h| h.missed_switches.into(),
        ),
        family(
            "lost_events",
            Counter,
            Things("{event}"),
            "Reports of a fork, exec, rename, cgroup move or exit that were lost.",
            |h| h.lost_events.into(),
        ),
        family(
            "map_overflows",
            Counter,
            Things("{overflow}"),
            "Times that a kernel map had no room.",
            |h| h.map_overflows.into(),
        ),
        family(
            "rescans",
            Counter,
            Things("{scan}"),
            "Times that all processes were listed again to recover from a loss.",
            |h| h.rescans.into(),
        ),
        family(
            "processes_over_limit",
            Gauge,
            processes,
            "Processes without series of their own, because of max_processes.",
            |h| h.processes_over_limit.into(),
        ),
        family(
            "processes_in_other",
            Gauge,
            processes,
            "Processes counted in the target named other, because of max_targets.",
            |h| h.processes_in_other.into(),
        ),
        family(
            "processes_awaiting_pod",
            Gauge,
            processes,
            "Processes whose counts are held back until their pod's name is known.",
            |h| h.processes_awaiting_pod.into(),
        ),
        family(
            "map_memory",
            Gauge,
            Bytes,
            "Kernel memory that the eBPF maps hold.",
            |h| h.map_bytes.into(),
        ),
        family(
            "collection_duration",
            Gauge,
            Seconds,
            "How long these counts took to collect.",
            |h| h.collection_time.into(),
        ),
    ]
}

pub(super) fn exporter() -> Vec<Family> {
    let descriptors = Things("{file_descriptor}");
    vec![
        Family::new(
            "cpucache.build.info",
            Gauge,
            Unit::None,
            "The exporter's version. Always 1.",
            |report, visit| {
                visit(Series::global(
                    report,
                    &[("version", env!("CARGO_PKG_VERSION"))],
                    true,
                ))
            },
        ),
        single(
            "cpucache.config.last_reload_successful",
            Gauge,
            Unit::None,
            "0 if the last reload failed, so that an earlier configuration is still running.",
            |r| Some(r.reload.succeeded.into()),
        ),
        single(
            "cpucache.config.last_reload_success_timestamp",
            Gauge,
            Seconds,
            "When the running configuration was loaded, in Unix time.",
            |r| Some(r.reload.last_success.into()),
        ),
        single(
            "cpucache.web.dropped_connections",
            Counter,
            Things("{connection}"),
            "HTTP connections closed to make room for others.",
            |r| Some(r.dropped_connections.into()),
        ),
        single(
            "cpucache.kubernetes.watch_up",
            Gauge,
            Unit::None,
            "1 while the list of this node's pods is current. Absent outside Kubernetes.",
            |r| Some(r.pod_watch?.connected.into()),
        ),
        single(
            "cpucache.kubernetes.watch_errors",
            Counter,
            Things("{error}"),
            "Failures to list or watch this node's pods. Absent outside Kubernetes.",
            |r| Some(r.pod_watch?.errors.into()),
        ),
        single(
            "process.cpu",
            Counter,
            Seconds,
            "CPU time of the exporter's own process.",
            |r| Some(r.usage?.cpu_time.into()),
        ),
        single(
            "process.resident_memory",
            Gauge,
            Bytes,
            "The exporter's resident memory.",
            |r| Some(r.usage?.resident_bytes.into()),
        ),
        single(
            "process.open_fds",
            Gauge,
            descriptors,
            "The exporter's open file descriptors.",
            |r| Some(r.usage?.open_descriptors.into()),
        ),
        single(
            "process.max_fds",
            Gauge,
            descriptors,
            "The exporter's limit on file descriptors.",
            |r| Some(r.usage?.max_descriptors?.into()),
        ),
        single(
            "process.start_time",
            Gauge,
            Seconds,
            "When the exporter began to count, in Unix time.",
            |r| Some(r.snapshot.started.into()),
        ),
    ]
}

pub(super) fn otlp() -> Vec<Family> {
    vec![
        Family::new(
            "cpucache.otlp.pushes",
            Counter,
            Things("{push}"),
            "Pushes that the receiver took in full (result success) or did not (result failure).",
            |report, visit| {
                let Some(pushes) = report.pushes else {
                    return ControlFlow::Continue(());
                };
                visit(Series::global(
                    report,
                    &[("result", "success")],
                    pushes.succeeded,
                ))?;
                visit(Series::global(
                    report,
                    &[("result", "failure")],
                    pushes.failed,
                ))
            },
        ),
        Family::new(
            "cpucache.otlp.points",
            Counter,
            Things("{data_point}"),
            "Data points that the receiver took (result accepted) or turned down (result rejected).",
            |report, visit| {
                let Some(pushes) = report.pushes else {
                    return ControlFlow::Continue(());
                };
                visit(Series::global(
                    report,
                    &[("result", "accepted")],
                    pushes.accepted_points,
                ))?;
                visit(Series::global(
                    report,
                    &[("result", "rejected")],
                    pushes.rejected_points,
                ))
            },
        ),
        single(
            "cpucache.otlp.retries",
            Counter,
            Things("{request}"),
            "Requests that were sent again.",
            |r| Some(r.pushes?.retries.into()),
        ),
        single(
            "cpucache.otlp.sent",
            Counter,
            Bytes,
            "Size of the delivered requests, after compression.",
            |r| Some(r.pushes?.sent_bytes.into()),
        ),
        single(
            "cpucache.otlp.last_success_timestamp",
            Gauge,
            Seconds,
            "When a push last succeeded, in Unix time.",
            |r| Some(r.pushes?.last_success?.into()),
        ),
    ]
}

/// The column of each `counter` label. With `events: [cycles]` two columns have one name, and the first stands for both.
fn counters(snapshot: &Snapshot) -> BTreeMap<String, usize> {
    snapshot
        .columns
        .iter()
        .enumerate()
        .rev()
        .map(|(at, column)| (column.measure.to_string(), at))
        .collect()
}

/// A family of at most one series, without labels.
fn single(
    name: &str,
    kind: Kind,
    unit: Unit,
    help: &'static str,
    read: fn(&MetricsReport) -> Option<Value>,
) -> Family {
    Family::new(name, kind, unit, help, move |report, visit| {
        read(report)
            .into_iter()
            .try_for_each(|value| visit(Series::global(report, &[], value)))
    })
}
