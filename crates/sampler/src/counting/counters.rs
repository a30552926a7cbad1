//! Keeps the kernel side supplied with working counters, and says which of them can be believed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cpucache_ebpf::CounterFlags;
use cpucache_pmu::machine::Machine;
use cpucache_pmu::plan::{CpuCounters, SlotMasks};

use super::columns::{self, ColumnList, Columns};
use crate::kernel::{CounterShape, CpuStatus, Kernel, Ledger};
use crate::{Column, Error, Settings};

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);
/// How often to ask whether another tool wants the PMU.
const CONTENTION_INTERVAL: Duration = Duration::from_millis(400);

pub struct Counters {
    open: CpuCounters,
    list: ColumnList,
    /// By CPU, as of the last collection.
    dead_reads: BTreeMap<usize, u64>,
    maintained: Instant,
    asked_about_contention: Instant,
    released_until: Option<Instant>,
}

impl Counters {
    pub fn open(machine: &Machine, settings: &Settings) -> Result<Self, Error> {
        let open = CpuCounters::open(
            machine,
            &columns::perf_request(&settings.counters),
            &settings.exclude_cpus,
        )?;
        Ok(Self {
            list: ColumnList::new(&settings.counters, &open),
            open,
            dead_reads: BTreeMap::new(),
            maintained: Instant::now(),
            asked_about_contention: Instant::now(),
            released_until: None,
        })
    }

    /// Carries on from the counters that these replace.
    pub fn succeed(&mut self, earlier: Self) {
        self.released_until = earlier.released_until;
        if self.released_until.is_some() {
            self.open.release();
        }
        self.list.succeed(earlier.list);
    }

    pub fn shape(&self) -> CounterShape {
        columns::shape(&self.open)
    }

    pub fn install(&self, kernel: &mut Kernel) -> Result<(), Error> {
        self.hand_over(self.open.cpus().collect(), kernel)
    }

    /// Changes turns, makes room for other tools, and follows CPUs that come and go. Returns the time until the next
    /// turn, if there are turns.
    pub fn maintain(
        &mut self,
        kernel: &mut Kernel,
        now: Instant,
    ) -> Result<Option<Duration>, Error> {
        if self.open.uses_the_pmu() && now - self.asked_about_contention >= CONTENTION_INTERVAL {
            self.asked_about_contention = now;
            let contention = kernel.pmu_contention()?;
            if !contention.waiting.is_empty() || !contention.displaced.is_empty() {
                tracing::debug!(
                    "other events waited for the PMU on the CPUs {:?}, and displaced ours on {:?}",
                    contention.waiting,
                    contention.displaced
                );
            }
            self.open
                .share_with_others(&contention.waiting, &contention.displaced, now);
        }
        if now - self.maintained >= MAINTENANCE_INTERVAL {
            self.maintained = now;
            let changed = self.open.maintain();
            self.hand_over(changed, kernel)?;
        }
        self.open
            .take_turn(now, |cpu, masks| kernel.set_flags(cpu, flags(masks)))?;
        Ok(self
            .open
            .next_turn()
            .map(|turn| turn.saturating_duration_since(Instant::now())))
    }

    pub fn release(&mut self, kernel: &mut Kernel, until: Instant) -> Result<(), Error> {
        self.released_until = Some(until);
        let changed = self.open.release();
        self.hand_over(changed, kernel)
    }

    /// Leaves room on the PMU for one event of someone else's, or with `None` takes it back.
    pub fn reserve(&mut self, event: Option<&str>, kernel: &mut Kernel) -> Result<(), Error> {
        if !self.open.reserve(event) {
            return Ok(());
        }
        for cpu in self.open.cpus().collect::<Vec<_>>() {
            // The moment without counters is then estimated, and not taken for one without events.
            kernel.stop_reading(cpu)?;
            self.open.reopen(cpu);
            self.hand_over(vec![cpu], kernel)?;
        }
        Ok(())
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
        self.list.examine(&mut self.open, ledger)
    }

    pub fn columns(&self) -> &[Column] {
        self.list.columns()
    }

    pub fn explain(&mut self) {
        self.list.explain();
    }

    fn hand_over(&self, cpus: Vec<u32>, kernel: &mut Kernel) -> Result<(), Error> {
        cpus.into_iter().try_for_each(|cpu| {
            let descriptors: Vec<_> = self.open.descriptors(cpu).collect();
            kernel.set_counters(cpu, &descriptors, flags(self.open.masks(cpu)))
        })
    }
}

fn flags(masks: SlotMasks) -> CounterFlags {
    CounterFlags {
        foreign: masks.foreign,
        untimed: masks.runs_with_previous,
        off: masks.off,
        scaled_by: masks.scaled_by,
    }
}
