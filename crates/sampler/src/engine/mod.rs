//! Joins the kernel side, the process tracker and the accounting, and decides when to collect and when to scan.

mod collect;
mod reload;

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cpucache_pmu::machine::Machine;

pub use reload::Reloader;

use crate::counting::counters::Counters;
use crate::counting::{Accounting, Moment};
use crate::kernel::{self, Kernel};
use crate::process::Tracker;
use crate::{Error, Health, Membership, Snapshot};

/// How soon to look at the ring again while processes come and go, and while none do.
const BUSY_TICK: Duration = Duration::from_millis(50);
const IDLE_TICK: Duration = Duration::from_millis(500);
/// Collections come at least this often, whether or not a snapshot asks for one.
const LONGEST_INTERVAL: Duration = Duration::from_secs(20);
/// A collection also comes after this many accounts were closed, so that their spans can be dropped.
const MAX_BACKLOG: usize = 1024;
/// How often memory that a burst took goes back to the kernel.
const TRIM_INTERVAL: Duration = Duration::from_secs(5);

pub struct Engine {
    machine: Arc<Machine>,
    kernel: Kernel,
    counters: Counters,
    tracker: Tracker,
    accounting: Accounting,
    started: Moment,
    collected: Instant,
    /// When the heap was last trimmed; `None` if it is not to be.
    trimmed: Option<Instant>,
    scans: collect::Scans,
    /// What earlier kernel sides reported.
    past_health: Health,
    /// That, and what this one had reported at the last collection.
    health: Health,
}

impl Engine {
    /// Readable, to an edge-triggered poll, when [`Engine::tick`] should be called at once.
    pub fn wakeup(&self) -> BorrowedFd<'_> {
        self.kernel.wakeup()
    }

    pub fn release_counters(&mut self, duration: Duration) -> Result<(), Error> {
        self.collect()?;
        self.counters
            .release(&mut self.kernel, Instant::now() + duration)
    }

    pub fn reserve_counter(&mut self, event: Option<&str>) -> Result<(), Error> {
        // What has been charged so far was counted in the old turns.
        self.collect()?;
        self.counters.reserve(event, &mut self.kernel)
    }

    /// Does what is due, and returns how long the next call can wait.
    pub fn tick(&mut self) -> Result<Duration, Error> {
        let now = Moment::now();
        let notices = self.read_notices(now);
        self.redirect()?;
        let is_release_over = self.counters.is_release_over(now.instant);
        if self.kernel.is_urgent()
            || is_release_over
            || self.accounting.backlog() > MAX_BACKLOG
            || self.is_scan_due(now.instant)
            || self
                .accounting
                .intervals
                .due()
                .is_some_and(|due| now.instant >= due)
            || now.instant - self.collected >= LONGEST_INTERVAL
        {
            self.collect()?;
        }
        if is_release_over {
            self.counters.reacquire(&mut self.kernel)?;
            tracing::info!("the hardware counters are in use again");
        }
        let until_next_turn = self.counters.maintain(&mut self.kernel, now.instant)?;
        if self
            .trimmed
            .is_some_and(|time| self.collected > time && now.instant - time > TRIM_INTERVAL)
        {
            self.trim_heap();
        }
        let pause = if notices > 0 { BUSY_TICK } else { IDLE_TICK };
        let interval_end = self.accounting.intervals.due();
        let until_interval_end = interval_end.map(|due| due.saturating_duration_since(now.instant));
        let deadlines = until_next_turn.into_iter().chain(until_interval_end);
        Ok(deadlines.fold(pause, Duration::min))
    }

    pub fn snapshot(&mut self) -> Result<Snapshot, Error> {
        let now = Moment::now();
        let columns = self.collect()?;
        let mut snapshot = Snapshot {
            taken: now.wall,
            elapsed: now.instant - self.started.instant,
            columns: self.counters.columns().to_vec(),
            cpu_vendor: self.machine.vendor().to_owned(),
            cpu_family: self.machine.family().to_owned(),
            health: Health {
                rescans: self.scans.rescans,
                processes_awaiting_pod: self.tracker.processes_awaiting_pod(),
                map_bytes: self.kernel.map_bytes(),
                ..self.health
            },
            ..Snapshot::empty(self.started.wall)
        };
        self.accounting
            .publish(&mut snapshot, &columns, Moment::now());
        snapshot.health.collection_time = now.instant.elapsed();
        Ok(snapshot)
    }

    pub fn memberships(&mut self, pids: &[u32]) -> Result<HashMap<u32, Membership>, Error> {
        self.read_notices(Moment::now());
        self.redirect()?;
        Ok(self.accounting.memberships(pids))
    }

    /// Passes the kernel's notices to the tracker, and its events on. Returns how many notices there were.
    fn read_notices(&mut self, now: Moment) -> usize {
        let notices = self
            .kernel
            .drain(&mut |notice| self.tracker.receive(notice, now.instant));
        self.tracker.tick(now.instant);
        self.announce(now);
        notices
    }

    /// Gives the tracker's events to their consumers.
    fn announce(&mut self, now: Moment) {
        for event in self.tracker.take_events() {
            self.accounting.apply(event, now);
        }
    }

    fn redirect(&mut self) -> Result<(), Error> {
        for order in self.accounting.take_redirections() {
            self.kernel
                .redirect(order.key, order.account, order.owner, order.by_thread)?;
        }
        Ok(())
    }

    fn trim_heap(&mut self) {
        if let Some(trimmed) = &mut self.trimmed {
            kernel::trim_heap();
            *trimmed = Instant::now();
        }
    }
}
