//! Where each column of a snapshot comes from, and whether it can be believed.

use std::collections::BTreeMap;
use std::fs;

use cpucache_ebpf::{MAX_COUNTERS, TaskCounts};
use cpucache_pmu::plan::{CpuCounters, MAX_SLOTS, Request};
use cpucache_pmu::{BuiltIn, Measure, Reason, Unavailable};

use super::estimate::SlotState;
use crate::Column;
use crate::kernel::{CounterShape, Ledger};

const _: () = assert!(MAX_SLOTS <= MAX_COUNTERS);

/// How to read one collection's charges.
#[derive(Clone, Debug, Default)]
pub struct Columns {
    pub slots: Vec<SlotState>,
    /// By column.
    pub sources: Vec<Source>,
    /// Whether each column's count may be shown.
    pub shown: Vec<bool>,
}

#[derive(Clone, Debug)]
pub enum Source {
    /// This machine cannot measure it.
    None,
    /// The sum of these counters, times `scale`. There is at least one, and they run together.
    Counters { slots: Vec<usize>, scale: u64 },
    /// A count that the kernel keeps for each thread. It is never estimated.
    Task(fn(&TaskCounts) -> u64),
}

#[cfg(test)]
impl Columns {
    /// One column, from a counter that is always on.
    pub fn of_one_counter() -> Self {
        Self {
            slots: vec![SlotState::default()],
            sources: vec![Source::Counters {
                slots: vec![0],
                scale: 1,
            }],
            shown: vec![true],
        }
    }
}

/// The columns of the snapshots, as of the last collection.
pub struct ColumnList {
    columns: Vec<Column>,
    has_page_faults: bool,
    /// Why there is no run-queue wait.
    no_wait: Option<Unavailable>,
    /// Everything seen on the machine, by slot.
    seen: Vec<u64>,
    /// What the log last said of why columns are missing.
    explained: Vec<String>,
}

/// The part of a request that needs perf events. An open page-fault event would slow every fault on the machine.
pub fn perf_request(request: &Request) -> Request {
    let mut request = request.clone();
    request.built_ins.remove(&BuiltIn::PageFaults);
    request
}

pub fn shape(open: &CpuCounters) -> CounterShape {
    let slots = open.slots();
    CounterShape {
        clocks: slots
            .iter()
            .map(|slot| slot.counts_in_kernel_hook)
            .collect(),
        still_in_idle: slots.iter().all(|slot| slot.stands_still_in_idle),
    }
}

impl ColumnList {
    /// `open` is for the [`perf_request`] of `request`.
    pub fn new(request: &Request, open: &CpuCounters) -> Self {
        let schedstat = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
        let mut list = Self {
            columns: Vec::new(),
            has_page_faults: request.built_ins.contains(&BuiltIn::PageFaults),
            no_wait: why_no_wait(&schedstat),
            seen: vec![0; open.slot_count()],
            explained: Vec::new(),
        };
        list.columns = list
            .describe(open)
            .into_iter()
            .map(|(column, _)| column)
            .collect();
        list
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// Carries on from the list that this one replaces, so that the log does not repeat itself.
    pub fn succeed(&mut self, earlier: Self) {
        self.explained = earlier.explained;
        self.explain();
    }

    /// Judges the counters by one collection's ledger, and says how to read it.
    pub fn examine(&mut self, open: &mut CpuCounters, ledger: &Ledger) -> Columns {
        let mut has_counted = vec![false; self.seen.len()];
        ledger.for_each(|_, charge| {
            for (slot, seen) in self.seen.iter_mut().enumerate() {
                *seen = seen.saturating_add(charge.counts[slot].events);
                has_counted[slot] |= charge.counts[slot].counted_ns > 0;
            }
        });
        open.judge(&self.seen);
        let (columns, sources): (Vec<_>, Vec<_>) = self.describe(open).into_iter().unzip();
        if self.columns != columns {
            self.columns = columns;
            self.explain();
        }
        let mut slots = Vec::new();
        for (slot, description) in open.slots().iter().enumerate() {
            slots.push(SlotState {
                is_clock: description.counts_in_kernel_hook,
                is_out: !has_counted[slot],
                share: open.share(slot),
                scaled_by: open.scaled_by(slot),
            });
        }
        let mut shown = Vec::new();
        for (column, source) in self.columns.iter().zip(&sources) {
            let mut is_shown = column.unavailable.is_none();
            if is_shown && let Source::Counters { slots: used, .. } = source {
                used.iter().for_each(|&slot| slots[slot].is_out = false);
                is_shown = used.iter().all(|&slot| open.is_proven(slot));
            }
            shown.push(is_shown);
        }
        Columns {
            slots,
            sources,
            shown,
        }
    }

    /// Logs each cause once, with all the measures that it takes away.
    pub fn explain(&mut self) {
        let mut causes: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for column in &self.columns {
            if let Some(unavailable) = &column.unavailable
                && unavailable.reason != Reason::Released
            {
                let measures = causes.entry(unavailable.advice.clone()).or_default();
                measures.push(column.measure.to_string());
            }
        }
        for (advice, measures) in &causes {
            if !self.explained.contains(advice) {
                tracing::warn!("not counting {}: {advice}", measures.join(", "));
            }
        }
        self.explained = causes.into_keys().collect();
    }

    /// The built-in counters, page faults, further events, run-queue wait and migrations.
    fn describe(&self, open: &CpuCounters) -> Vec<(Column, Source)> {
        let mut all = Vec::new();
        for (index, planned) in open.measures().into_iter().enumerate() {
            let slots = open.slots_of(index);
            let source = if slots.is_empty() {
                Source::None
            } else {
                Source::Counters {
                    slots,
                    scale: planned.scale,
                }
            };
            let column = Column {
                measure: planned.measure,
                event: planned.event,
                unavailable: planned.slot.err(),
            };
            all.push((column, source));
        }
        let of_task = |measure, event: &str, field| {
            let column = Column {
                measure,
                event: event.into(),
                unavailable: None,
            };
            (column, Source::Task(field))
        };
        if self.has_page_faults {
            let at =
                all.partition_point(|(column, _)| !matches!(column.measure, Measure::Event(_)));
            all.insert(
                at,
                of_task(Measure::PageFaults, "page-faults", |task| task.page_faults),
            );
        }
        let mut wait = of_task(Measure::RunqueueWait, "schedstat", |task| task.wait_ns);
        if self.no_wait.is_some() {
            wait.0.event.clear();
            wait.0.unavailable.clone_from(&self.no_wait);
            wait.1 = Source::None;
        }
        all.push(wait);
        all.push(of_task(Measure::Migrations, "sched", |task| {
            task.migrations
        }));
        all
    }
}

/// A thread's `schedstat` ends with the times that it has come on a CPU, or with zero if the kernel keeps no account.
fn why_no_wait(schedstat: &str) -> Option<Unavailable> {
    let arrivals = schedstat.split_whitespace().nth(2);
    arrivals
        .is_none_or(|arrivals| arrivals == "0")
        .then(|| Unavailable {
            reason: Reason::NoSuchEvent,
            advice:
                "The kernel keeps no account of run-queue wait. That takes CONFIG_SCHEDSTATS, or \
                 CONFIG_TASK_DELAY_ACCT and no `nodelayacct` on its command line."
                    .into(),
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn run_queue_wait_is_absent_where_the_kernel_keeps_none() {
        let absent =
            ["", "0 0 0\n", "0 0 1\n", "52 64040 17\n"].map(|it| why_no_wait(it).is_some());
        assert_eq!(absent, [true, true, false, false]);
    }
}
