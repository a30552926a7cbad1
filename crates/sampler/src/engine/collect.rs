//! One collection, and the scans that make up for lost reports.
//!
//! A ledger goes `Flushed` → `Drained` → `Identified` → posted, and each step takes the type that the one before
//! gives. Once it is drained, the kernel has no copy, so no later step may fail in a way that drops it.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::Engine;
use crate::Error;
use crate::counting::{Columns, Moment};
use crate::kernel::{CpuStatus, Kernel, Ledger};

/// A scan makes up for whatever the kernel failed to report without saying so.
const ROUTINE_SCAN: Duration = Duration::from_secs(600);
/// After a scan, one that a loss calls for waits this many times the CPU time that it took. Its duration would not do:
/// on a starved or stopped machine, that would put recovery off for minutes.
const SCAN_PAUSE_FACTOR: u32 = 50;

/// Every CPU has written its charges to one ledger, and has turned to the other.
#[must_use]
pub struct Flushed(());

/// The charges of one collection. Reports of some of its accounts may still be in the ring.
#[must_use]
pub struct Drained {
    ledger: Ledger,
    /// Whether all of it could be taken.
    outcome: Result<(), Error>,
}

/// The accounting knows where each of its accounts belongs, as far as that can be known.
#[must_use]
struct Identified(Ledger);

impl Flushed {
    pub fn new(kernel: &mut Kernel) -> Result<Self, Error> {
        kernel.turn().map(Self)
    }

    pub fn drain(self, kernel: &mut Kernel) -> Drained {
        let (ledger, outcome) = kernel.take_ledger();
        Drained { ledger, outcome }
    }

    /// Drops what was charged before the kernel side knew the processes and had the counters.
    pub fn discard(self, kernel: &mut Kernel) -> Result<(), Error> {
        self.drain(kernel).outcome
    }
}

pub struct Scans {
    last: Instant,
    next_allowed: Instant,
    /// The lost reports and the overflows that the last scan made up for.
    made_up_for: (u64, u64),
    /// Whether a ledger since then had an account that was never reported.
    has_unreported: bool,
    pub rescans: u64,
}

impl Scans {
    pub fn new(now: Instant) -> Self {
        Self {
            last: now,
            next_allowed: now,
            made_up_for: (0, 0),
            has_unreported: false,
            rescans: 0,
        }
    }
}

impl Engine {
    /// Posts everything that the CPUs have charged up to now.
    pub(super) fn collect(&mut self) -> Result<Columns, Error> {
        let drained = Flushed::new(&mut self.kernel)?.drain(&mut self.kernel);
        self.account_for(drained)
    }

    /// The ledger is posted even if this fails.
    pub(super) fn account_for(&mut self, drained: Drained) -> Result<Columns, Error> {
        let now = Moment::now();
        let (identified, status) = self.identify(drained, now);
        let columns = self.post(identified, now);
        self.redirect()?;
        self.counters.revive(&status?, &mut self.kernel)?;
        Ok(columns)
    }

    fn identify(
        &mut self,
        Drained { ledger, outcome }: Drained,
        now: Moment,
    ) -> (Identified, Result<Vec<CpuStatus>, Error>) {
        self.read_notices(now);
        let mut status = self.read_status();
        ledger.for_each(|key, _| {
            self.scans.has_unreported |= self.accounting.is_unreported(key.owner)
        });
        if self.is_scan_due(now.instant) {
            self.scans.rescans += u64::from(self.is_behind());
            status = self.scan().and(status);
        }
        self.accounting.admit_overflowed(now);
        (Identified(ledger), outcome.and(status))
    }

    /// The one place where charges become totals.
    fn post(&mut self, Identified(ledger): Identified, now: Moment) -> Columns {
        let columns = self.counters.examine(&ledger);
        ledger.for_each(|key, charge| self.accounting.post(key, charge, &columns, now));
        self.accounting.settle(&columns, Moment::now());
        self.accounting
            .intervals
            .collected(self.counters.columns(), &columns, now.instant);
        self.collected = now.instant;
        columns
    }

    pub(super) fn is_scan_due(&self, now: Instant) -> bool {
        (self.is_behind() && now >= self.scans.next_allowed)
            || now - self.scans.last >= ROUTINE_SCAN
    }

    fn is_behind(&self) -> bool {
        self.tracker.is_behind()
            || self.scans.has_unreported
            || self.losses() != self.scans.made_up_for
    }

    fn losses(&self) -> (u64, u64) {
        (self.health.lost_events, self.health.map_overflows)
    }

    /// Has the kernel side report every process.
    pub(super) fn scan(&mut self) -> Result<(), Error> {
        let now = Moment::now();
        self.read_notices(now);
        self.read_status()?;
        let (before, cpu_time) = (self.losses(), thread_cpu_time());
        self.tracker.begin_scan();
        let outcome = self
            .kernel
            .scan(&mut |notice| self.tracker.receive(notice, now.instant))
            .and_then(|()| self.read_status());
        let is_complete = outcome.is_ok() && self.health.lost_events == before.0;
        self.tracker.end_scan(is_complete, now.instant);
        self.announce(now);
        self.scans.made_up_for = before;
        self.scans.has_unreported = outcome.is_err();
        self.scans.last = Instant::now();
        self.scans.next_allowed =
            self.scans.last + thread_cpu_time().saturating_sub(cpu_time) * SCAN_PAUSE_FACTOR;
        self.trim_heap();
        outcome.map(drop)
    }

    fn read_status(&mut self) -> Result<Vec<CpuStatus>, Error> {
        let (status, losses) = (self.kernel.status()?, self.kernel.losses()?);
        self.health = self.past_health;
        for CpuStatus { statistics, .. } in &status {
            self.health.counter_reads += statistics.reads;
            self.health.counter_read_time += Duration::from_nanos(statistics.reading_ns);
            self.health.skipped_reads += statistics.skipped_reads;
            self.health.missed_switches += statistics.missed_switches;
        }
        self.health.lost_events += losses.reports;
        self.health.map_overflows += losses.overflows;
        Ok(status)
    }
}

fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}
