//! Running totals, by column.

use std::time::Duration;

use cpucache_ebpf::Charge;

use super::estimate::SlotState;
use crate::Totals;

/// How the counters' slots become a snapshot's columns, in one collection.
#[derive(Clone, Debug, Default)]
pub struct Columns {
    pub slots: Vec<SlotState>,
    /// Each column's slot, if it has one.
    pub sources: Vec<Option<usize>>,
    /// Whether each column's count may be shown.
    pub shown: Vec<bool>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Cell {
    events: u64,
    counted_ns: u64,
}

/// Kept by column, not by slot, so that totals outlive a change of the events behind them.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    cpu_ns: u64,
    switches: u64,
    cells: Vec<Cell>,
}

impl Tally {
    /// Adds what was really seen.
    pub fn add_charge(&mut self, charge: &Charge, columns: &Columns) {
        self.add_time(charge.cpu_ns, charge.switches);
        for (cell, slot) in self.cells_by_slot(columns) {
            let (count, span_ns) = (charge.counts[slot], columns.slots[slot].span_ns(charge));
            // In terms of all CPU time, so that the two are equal when nothing was missed.
            let counted_ns = match span_ns {
                _ if columns.slots[slot].is_out => 0,
                _ if count.counted_ns >= span_ns => charge.cpu_ns,
                _ => (count.counted_ns as f64 * charge.cpu_ns as f64 / span_ns as f64) as u64,
            };
            cell.add(Cell {
                events: count.events,
                counted_ns,
            });
        }
    }

    pub fn add_estimate(&mut self, slot: usize, events: u64, columns: &Columns) {
        let cells = self
            .cells_by_slot(columns)
            .filter(|(_, source)| *source == slot);
        cells.for_each(|(cell, _)| {
            cell.add(Cell {
                events,
                counted_ns: 0,
            })
        });
    }

    pub fn add(&mut self, other: &Self) {
        self.add_time(other.cpu_ns, other.switches);
        self.cells
            .resize(self.cells.len().max(other.cells.len()), Cell::default());
        self.cells
            .iter_mut()
            .zip(&other.cells)
            .for_each(|(cell, other)| cell.add(*other));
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
            let Cell { events, counted_ns } = self.cell(index);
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
        let counted =
            |(index, slot): (usize, &Option<usize>)| slot.map(|_| self.cell(index).counted_ns);
        columns
            .sources
            .iter()
            .enumerate()
            .map(|column| counted(column).map(Duration::from_nanos))
            .collect()
    }

    fn cell(&self, index: usize) -> Cell {
        self.cells.get(index).copied().unwrap_or_default()
    }

    fn add_time(&mut self, cpu_ns: u64, switches: u64) {
        self.cpu_ns = self.cpu_ns.saturating_add(cpu_ns);
        self.switches = self.switches.saturating_add(switches);
    }

    fn cells_by_slot(&mut self, columns: &Columns) -> impl Iterator<Item = (&mut Cell, usize)> {
        self.cells.resize(columns.sources.len(), Cell::default());
        self.cells
            .iter_mut()
            .zip(&columns.sources)
            .filter_map(|(cell, slot)| Some((cell, (*slot)?)))
    }
}

impl Cell {
    fn add(&mut self, other: Self) {
        self.events = self.events.saturating_add(other.events);
        self.counted_ns = self.counted_ns.saturating_add(other.counted_ns);
    }
}
