//! Keeps the kernel side supplied with working counters, and says which of them can be believed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cpucache_ebpf::Wiring;
use cpucache_pmu::Reason;
use cpucache_pmu::machine::Machine;
use cpucache_pmu::plan::CpuCounters;

use crate::counting::{Columns, SlotState};
use crate::kernel::{CounterShape, CpuStatus, Kernel, Ledger};
use crate::{Column, Error, Settings};

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);
/// A counter that never ran in this much CPU time, with no read skipped, is starved, not just unlucky.
const STARVED_NS: u64 = 100_000_000;

pub struct Counters {
    open: CpuCounters,
    /// As of the last collection.
    columns: Vec<Column>,
    /// Everything seen on the machine, by slot.
    seen: Vec<u64>,
    /// By CPU, as of the last collection.
    dead_reads: BTreeMap<usize, u64>,
    maintained: Instant,
    released_until: Option<Instant>,
    /// What the log last said of why counters are missing.
    explained: Vec<String>,
}

impl Counters {
    pub fn open(machine: &Machine, settings: &Settings) -> Result<Self, Error> {
        let open = CpuCounters::open(machine, &settings.counters, &settings.exclude_cpus)?;
        Ok(Self {
            seen: vec![0; open.slot_count()],
            columns: columns_of(&open),
            open,
            dead_reads: BTreeMap::new(),
            maintained: Instant::now(),
            released_until: None,
            explained: Vec::new(),
        })
    }

    /// Carries on from the counters that these replace.
    pub fn succeed(&mut self, earlier: Self) {
        (self.explained, self.released_until) = (earlier.explained, earlier.released_until);
        if self.released_until.is_some() {
            self.open.release();
        }
        self.explain();
    }

    pub fn shape(&self) -> CounterShape {
        let slots = self.open.slots();
        CounterShape {
            clocks: slots
                .iter()
                .map(|slot| slot.counts_in_kernel_hook)
                .collect(),
            still_in_idle: slots.iter().all(|slot| slot.stands_still_in_idle),
        }
    }

    pub fn install(&self, kernel: &mut Kernel) -> Result<(), Error> {
        self.hand_over(self.open.cpus().collect(), kernel)
    }

    /// Follows CPUs that come and go, and groups that do not run.
    pub fn maintain(&mut self, kernel: &mut Kernel, now: Instant) -> Result<(), Error> {
        if now - self.maintained < MAINTENANCE_INTERVAL {
            return Ok(());
        }
        self.maintained = now;
        let changed = self.open.maintain();
        self.hand_over(changed, kernel)
    }

    pub fn release(&mut self, kernel: &mut Kernel, until: Instant) -> Result<(), Error> {
        self.released_until = Some(until);
        let changed = self.open.release();
        self.hand_over(changed, kernel)
    }

    pub fn is_release_over(&self, now: Instant) -> bool {
        self.released_until.is_some_and(|until| now >= until)
    }

    pub fn reacquire(&mut self, kernel: &mut Kernel) -> Result<(), Error> {
        self.released_until = None;
        let changed = self.open.reacquire();
        self.hand_over(changed, kernel)
    }

    /// A CPU that was offline for a moment comes back with dead counters.
    pub fn revive(&mut self, status: &[CpuStatus], kernel: &mut Kernel) -> Result<(), Error> {
        let mut dead = Vec::new();
        for (cpu, CpuStatus { statistics, .. }) in status.iter().enumerate() {
            if self
                .dead_reads
                .insert(cpu, statistics.dead_reads)
                .unwrap_or(0)
                < statistics.dead_reads
            {
                self.open.reopen(cpu as u32);
                dead.push(cpu as u32);
            }
        }
        self.hand_over(dead, kernel)
    }

    /// Judges the counters by one collection's ledger, and says how to read it.
    pub fn examine(&mut self, ledger: &Ledger) -> Columns {
        let (mut cpu_ns, mut counted_ns) = (0, vec![0; self.seen.len()]);
        ledger.for_each(|_, weight, charge| {
            cpu_ns += if weight == 1 { charge.cpu_ns } else { 0 };
            for ((seen, counted_ns), count) in self
                .seen
                .iter_mut()
                .zip(&mut counted_ns)
                .zip(&charge.counts)
            {
                *seen = seen.saturating_add(count.events);
                *counted_ns += count.counted_ns;
            }
        });
        self.open.judge(&self.seen);
        let earlier = std::mem::replace(&mut self.columns, columns_of(&self.open));
        if self.columns != earlier {
            self.explain();
        }
        let sources: Vec<_> = (0..self.columns.len())
            .map(|index| self.open.slot_of(index))
            .collect();
        let available = self
            .columns
            .iter()
            .zip(&sources)
            .map(|(it, slot)| slot.filter(|_| it.unavailable.is_none()));
        let state = |(slot, is_clock): (usize, bool)| {
            let is_available = available.clone().any(|it| it == Some(slot));
            SlotState {
                is_clock,
                is_out: counted_ns[slot] == 0 && (!is_available || cpu_ns > STARVED_NS),
            }
        };
        let slots = self
            .shape()
            .clocks
            .into_iter()
            .enumerate()
            .map(state)
            .collect();
        let shown = available
            .map(|slot| slot.is_some_and(|slot| self.open.is_proven(slot)))
            .collect();
        Columns {
            slots,
            sources,
            shown,
        }
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// Logs each cause once, with all the measures that it takes away.
    pub fn explain(&mut self) {
        let mut causes: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for Column {
            measure,
            unavailable,
            ..
        } in &self.columns
        {
            if let Some(unavailable) = unavailable
                .as_ref()
                .filter(|it| it.reason != Reason::Released)
            {
                causes
                    .entry(unavailable.advice.clone())
                    .or_default()
                    .push(measure.to_string());
            }
        }
        for (advice, measures) in causes
            .iter()
            .filter(|(advice, _)| !self.explained.contains(advice))
        {
            tracing::warn!("not counting {}: {advice}", measures.join(", "));
        }
        self.explained = causes.into_keys().collect();
    }

    fn hand_over(&self, cpus: Vec<u32>, kernel: &mut Kernel) -> Result<(), Error> {
        cpus.into_iter().try_for_each(|cpu| {
            let descriptors: Vec<_> = self.open.descriptors(cpu).collect();
            let bits = |holds: &dyn Fn(usize) -> bool| {
                (0..self.seen.len())
                    .map(|it| u64::from(holds(it)) << it)
                    .sum()
            };
            let foreign = bits(&|slot| !self.open.applies(slot, cpu));
            let untimed = bits(&|slot| slot > 0 && self.open.run_together([slot - 1, slot], cpu));
            kernel.set_counters(cpu, &descriptors, Wiring { foreign, untimed })
        })
    }
}

fn columns_of(open: &CpuCounters) -> Vec<Column> {
    let measures = open.measures().into_iter();
    measures
        .map(|it| Column {
            measure: it.measure,
            event: it.event,
            unavailable: it.slot.err(),
        })
        .collect()
}
