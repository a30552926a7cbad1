//! Running totals, by column.

use std::time::Duration;

use cpucache_ebpf::Charge;

use super::columns::{Columns, Source};
use crate::Totals;

/// A column's events, and the CPU time in which they were seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Observed {
    pub events: u64,
    /// In terms of all CPU time, so that the two are equal when nothing was missed.
    pub counted_ns: u64,
}

/// Kept by column, not by slot, so that totals outlive a change of the events behind them.
#[derive(Clone, Debug, Default)]
pub struct Sums {
    cpu_ns: u64,
    switches: u64,
    cells: Vec<Observed>,
}

impl Observed {
    /// What a charge holds for one column.
    pub fn of(charge: &Charge, source: &Source, columns: &Columns) -> Self {
        let cpu_ns = charge.usage.cpu_ns;
        match source {
            Source::None => Self::default(),
            Source::Task(field) => Self {
                events: field(&charge.usage.task),
                counted_ns: cpu_ns,
            },
            Source::Counters { slots, scale } => {
                let events = slots.iter().map(|&slot| charge.counts[slot].events);
                let (state, counted_ns) =
                    (columns.slots[slots[0]], charge.counts[slots[0]].counted_ns);
                let span_ns = charge.usage.span_ns(state.is_clock);
                Self {
                    events: events.sum::<u64>().saturating_mul(*scale),
                    counted_ns: if state.is_out {
                        0
                    } else if counted_ns >= span_ns {
                        cpu_ns
                    } else {
                        (counted_ns as f64 * cpu_ns as f64 / span_ns as f64) as u64
                    },
                }
            }
        }
    }

    pub fn add(&mut self, other: Self) {
        self.events = self.events.saturating_add(other.events);
        self.counted_ns = self.counted_ns.saturating_add(other.counted_ns);
    }
}

impl Sums {
    /// Adds what was really seen.
    pub fn add_charge(&mut self, charge: &Charge, columns: &Columns) {
        self.add_time(charge.usage.cpu_ns, charge.usage.switches);
        for (cell, source) in self.cells(columns.sources.len()).zip(&columns.sources) {
            cell.add(Observed::of(charge, source, columns));
        }
    }

    pub fn add_estimate(&mut self, slot: usize, events: u64, columns: &Columns) {
        for (cell, source) in self.cells(columns.sources.len()).zip(&columns.sources) {
            if let Source::Counters { slots, scale } = source
                && slots.contains(&slot)
            {
                cell.events = cell.events.saturating_add(events.saturating_mul(*scale));
            }
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.add_time(other.cpu_ns, other.switches);
        for (cell, other) in self.cells(other.cells.len()).zip(&other.cells) {
            cell.add(*other);
        }
    }

    /// `origins` has the old index of each new column.
    pub fn rearrange(&mut self, origins: &[Option<usize>]) {
        self.cells = origins
            .iter()
            .map(|origin| origin.map(|index| self.cell(index)).unwrap_or_default())
            .collect();
    }

    pub fn totals(&self, columns: &Columns) -> Totals {
        let count = |(index, &shown): (usize, &bool)| {
            let Observed { events, counted_ns } = self.cell(index);
            // Time in which a counter never ran says nothing, least of all zero.
            (shown && (events > 0 || counted_ns > 0 || self.cpu_ns == 0)).then_some(events)
        };
        Totals {
            cpu_time: Duration::from_nanos(self.cpu_ns),
            context_switches: self.switches,
            counts: columns.shown.iter().enumerate().map(count).collect(),
        }
    }

    pub fn counted(&self, columns: &Columns) -> Vec<Option<Duration>> {
        let counted = |(index, source): (usize, &Source)| {
            let counted = Duration::from_nanos(self.cell(index).counted_ns);
            (!matches!(source, Source::None)).then_some(counted)
        };
        columns.sources.iter().enumerate().map(counted).collect()
    }

    pub fn cpu_ns(&self) -> u64 {
        self.cpu_ns
    }

    fn cell(&self, index: usize) -> Observed {
        self.cells.get(index).copied().unwrap_or_default()
    }

    fn add_time(&mut self, cpu_ns: u64, switches: u64) {
        self.cpu_ns = self.cpu_ns.saturating_add(cpu_ns);
        self.switches = self.switches.saturating_add(switches);
    }

    fn cells(&mut self, at_least: usize) -> impl Iterator<Item = &mut Observed> {
        super::estimate::at_least(&mut self.cells, at_least)
    }
}
