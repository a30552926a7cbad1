//! The kinds of owner that have totals, and the labels of each.

use std::ops::ControlFlow;
use std::time::{Duration, SystemTime};

use cpucache_pmu::Measure;
use cpucache_sampler::{Container, Snapshot, Totals};

use super::family::{Label, Series, Value, Visit};

#[derive(Clone, Copy, Debug)]
pub enum Scope {
    Target,
    Container,
    Process,
    Thread,
    Unattributed,
}

/// What a family takes from each owner's totals.
#[derive(Clone, Copy)]
pub enum Quantity {
    /// A value that every owner has.
    Field(fn(&Totals) -> Value),
    /// The counts of the measures to which this gives labels.
    Columns(fn(&Measure) -> Option<Vec<Label<'_>>>),
}

impl Scope {
    pub const ALL: [Self; 5] = [
        Self::Target,
        Self::Container,
        Self::Process,
        Self::Thread,
        Self::Unattributed,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Target => "target",
            Self::Container => "container",
            Self::Process => "process",
            Self::Thread => "thread",
            Self::Unattributed => "unattributed",
        }
    }

    pub fn visit(
        self,
        snapshot: &Snapshot,
        quantity: Quantity,
        visit: &mut Visit<'_>,
    ) -> ControlFlow<()> {
        match quantity {
            Quantity::Field(read) => self.each_owner(snapshot, |owner, since, totals| {
                visit(Series {
                    owner,
                    detail: &[],
                    since,
                    value: read(totals),
                })
            }),
            Quantity::Columns(labels) => {
                let columns = snapshot.columns.iter().enumerate();
                let columns: Vec<_> = columns
                    .filter_map(|(at, column)| {
                        Some((at, &column.measure, labels(&column.measure)?))
                    })
                    .collect();
                self.each_owner(snapshot, |owner, since, totals| {
                    for (at, measure, detail) in &columns {
                        if let Some(&Some(count)) = totals.counts.get(*at) {
                            visit(Series {
                                owner,
                                detail,
                                since,
                                value: match measure {
                                    Measure::RunqueueWait => Duration::from_nanos(count).into(),
                                    _ => count.into(),
                                },
                            })?;
                        }
                    }
                    ControlFlow::Continue(())
                })
            }
        }
    }

    fn each_owner(
        self,
        snapshot: &Snapshot,
        mut visit: impl FnMut(&[Label], SystemTime, &Totals) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        match self {
            Self::Target => snapshot
                .targets
                .iter()
                .try_for_each(|row| visit(&[("target", &row.name)], row.since, &row.totals)),
            Self::Container => snapshot.containers.iter().try_for_each(|row| {
                visit(
                    &container_labels(&row.target, &row.container),
                    row.since,
                    &row.totals,
                )
            }),
            Self::Process => snapshot.processes.iter().try_for_each(|row| {
                let mut digits = itoa::Buffer::new();
                let (pid, comm) = (("pid", digits.format(row.pid)), ("comm", &*row.comm));
                let Some(container) = &row.container else {
                    return visit(
                        &[("target", &row.target), comm, pid],
                        row.since,
                        &row.totals,
                    );
                };
                let [target, namespace, pod, container, name] =
                    container_labels(&row.target, container);
                visit(
                    &[target, namespace, pod, container, name, comm, pid],
                    row.since,
                    &row.totals,
                )
            }),
            Self::Thread => snapshot.threads.iter().try_for_each(|row| {
                visit(
                    &[("target", &row.target), ("thread", &row.thread)],
                    row.since,
                    &row.totals,
                )
            }),
            Self::Unattributed => visit(&[], snapshot.started, &snapshot.unattributed),
        }
    }
}

pub fn container_labels<'a>(target: &'a str, container: &'a Container) -> [Label<'a>; 5] {
    [
        ("target", target),
        ("namespace", &container.namespace),
        ("pod", &container.pod),
        ("container", &container.name),
        ("container_name", &container.runtime_name),
    ]
}
