//! Joins the kernel side, the counters and the books, and decides when to collect and when to scan.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use cpucache_pmu::machine::Machine;

use crate::counting::counters::Counters;
use crate::counting::{Columns, Limits, Moment};
use crate::follow::Follower;
use crate::kernel::{self, CpuStatus, Kernel, Wishes};
use crate::select::Selection;
use crate::{Error, Health, Settings, Snapshot};

/// How soon to look at the ring again while processes come and go, and while none do.
const BUSY_TICK: Duration = Duration::from_millis(50);
const IDLE_TICK: Duration = Duration::from_millis(500);
/// Collections that no snapshot asks for: while reads are being skipped, and in any case.
const SKIPPING_INTERVAL: Duration = Duration::from_millis(250);
const LONGEST_INTERVAL: Duration = Duration::from_secs(20);
/// A collection also comes after this many accounts were closed, so that their stints can be dropped.
const MAX_BACKLOG: usize = 1024;
/// How often memory that a burst took goes back to the kernel.
const TRIM_INTERVAL: Duration = Duration::from_secs(5);
/// A scan mends whatever the kernel failed to report without saying so.
const ROUTINE_SCAN: Duration = Duration::from_secs(600);
/// Scans that a loss calls for take no more than this share of the time.
const SCAN_DUTY: u32 = 50;

pub struct Engine {
    machine: Machine,
    settings: Settings,
    kernel: Kernel,
    counters: Counters,
    follower: Follower,
    started: Moment,
    collected: Instant,
    trimmed: Instant,
    is_skipping: bool,
    scanned: Instant,
    next_scan_allowed: Instant,
    /// The lost reports and the overflows that the last scan made up for.
    mended: (u64, u64),
    /// What earlier kernel sides reported, and this one as of the last collection.
    past_health: Health,
    health: Health,
    rescans: u64,
}

fn wishes(selection: &Selection, settings: &Settings) -> Wishes {
    Wishes {
        exe: selection.needs_exe(),
        cmdline: selection.needs_cmdline(),
        overhead_budget: settings.overhead_budget,
    }
}

fn limits(
    &Settings {
        max_processes,
        max_targets,
        keep_exited,
        ..
    }: &Settings,
) -> Limits {
    Limits {
        max_processes,
        max_targets,
        keep_exited,
    }
}

impl Engine {
    pub fn start(settings: Settings) -> Result<Self, Error> {
        let selection = Selection::new(settings.rules.clone())?;
        Error::check_capabilities()?;
        kernel::raise_limits();
        let machine = Machine::detect();
        let counters = Counters::open(&machine, &settings)?;
        let kernel = Kernel::load(
            &counters.shape(),
            &settings.exclude_cpus,
            wishes(&selection, &settings),
        )?;
        let now = Moment::now();
        let mut engine = Self {
            machine,
            settings,
            kernel,
            counters,
            follower: Follower::new(),
            started: now,
            collected: now.instant,
            trimmed: now.instant,
            is_skipping: false,
            scanned: now.instant,
            next_scan_allowed: now.instant,
            mended: (0, 0),
            past_health: Health::default(),
            health: Health::default(),
            rescans: 0,
        };
        engine.scan()?;
        engine.select(selection)?;
        engine.begin_counting()?;
        engine.started = Moment::now();
        Ok(engine)
    }

    /// Returns whether the kernel side was replaced.
    pub fn reconfigure(&mut self, settings: Settings) -> Result<bool, Error> {
        let selection = Selection::new(settings.rules.clone())?;
        let wishes = wishes(&selection, &settings);
        let is_replaced = (&settings.counters, &settings.exclude_cpus)
            != (&self.settings.counters, &self.settings.exclude_cpus);
        if is_replaced {
            self.replace_kernel(&settings, wishes)?;
        } else {
            self.collect()?;
            self.kernel.configure(wishes)?;
            if wishes.exe && !self.follower.selection().needs_exe() {
                self.scan()?;
            }
        }
        self.settings = settings;
        self.select(selection)?;
        // A process that is running learns of its new owner at a flush.
        self.collect()?;
        Ok(is_replaced)
    }

    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.kernel.doorbell()
    }

    pub fn release_counters(&mut self, duration: Duration) -> Result<(), Error> {
        self.collect()?;
        self.counters
            .release(&mut self.kernel, Instant::now() + duration)
    }

    /// Does what is due, and returns how long the next call can wait.
    pub fn tick(&mut self) -> Result<Duration, Error> {
        let now = Moment::now();
        let notices = self.catch_up(now)?;
        let interval = if self.is_skipping {
            SKIPPING_INTERVAL
        } else {
            LONGEST_INTERVAL
        };
        let is_release_over = self.counters.is_release_over(now.instant);
        if self.kernel.is_urgent()
            || is_release_over
            || self.follower.books.backlog() > MAX_BACKLOG
            || self.is_scan_due(now.instant)
            || now.instant - self.collected >= interval
        {
            self.collect()?;
        }
        if is_release_over {
            self.counters.reacquire(&mut self.kernel)?;
            tracing::info!("the hardware counters are in use again");
        }
        self.counters.maintain(&mut self.kernel, now.instant)?;
        if self.collected > self.trimmed && now.instant - self.trimmed > TRIM_INTERVAL {
            kernel::trim_heap();
            self.trimmed = Instant::now();
        }
        Ok(if notices > 0 {
            BUSY_TICK
        } else {
            IDLE_TICK.min(interval)
        })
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
                rescans: self.rescans,
                processes_awaiting_pod: self.follower.processes_awaiting_pod(),
                map_bytes: self.kernel.map_bytes(),
                ..self.health
            },
            ..Snapshot::empty(self.started.wall)
        };
        self.follower
            .books
            .publish(&mut snapshot, &columns, Moment::now());
        snapshot.health.collection_time = now.instant.elapsed();
        Ok(snapshot)
    }

    /// Posts everything that the CPUs have charged up to now.
    fn collect(&mut self) -> Result<Columns, Error> {
        self.kernel.turn()?;
        self.post_ledger()
    }

    fn post_ledger(&mut self) -> Result<Columns, Error> {
        let ledger = self.kernel.take_ledger()?;
        // After the flush, so that every account in the ledger has been reported.
        let now = Moment::now();
        self.catch_up(now)?;
        let status = self.kernel.status()?;
        self.note(&status);
        ledger.for_each(|owner, _, _| {
            self.follower.is_behind |= self.follower.books.is_unreported(owner)
        });
        if self.is_scan_due(now.instant) {
            self.rescans += u64::from(self.is_behind());
            self.scan()?;
        }
        let columns = self.counters.examine(&ledger);
        ledger.for_each(|owner, weight, charge| {
            self.follower
                .books
                .post(owner, weight, charge, &columns, now)
        });
        self.follower.books.settle(&columns, Moment::now());
        self.counters.revive(&status, &mut self.kernel)?;
        self.collected = now.instant;
        Ok(columns)
    }

    /// Returns how many notices there were.
    fn catch_up(&mut self, now: Moment) -> Result<usize, Error> {
        let notices = self
            .kernel
            .drain(&mut |notice| self.follower.receive(notice, now));
        self.follower.catch_up(now);
        self.redirect()?;
        Ok(notices)
    }

    fn redirect(&mut self) -> Result<(), Error> {
        let orders = self.follower.take_redirections();
        orders
            .into_iter()
            .try_for_each(|order| self.kernel.redirect(order.key, order.account, order.owner))
    }

    fn select(&mut self, selection: Selection) -> Result<(), Error> {
        self.follower.select(
            selection,
            self.settings.pods.clone(),
            limits(&self.settings),
            Moment::now(),
        );
        self.redirect()
    }

    fn is_behind(&self) -> bool {
        self.follower.is_behind
            || (self.health.lost_events, self.health.map_overflows) != self.mended
    }

    fn is_scan_due(&self, now: Instant) -> bool {
        (self.is_behind() && now >= self.next_scan_allowed) || now - self.scanned >= ROUTINE_SCAN
    }

    fn scan(&mut self) -> Result<(), Error> {
        let now = Moment::now();
        self.kernel
            .drain(&mut |notice| self.follower.receive(notice, now));
        self.note(&self.kernel.status()?);
        self.mended = (self.health.lost_events, self.health.map_overflows);
        self.follower.begin_scan();
        self.kernel
            .scan(&mut |notice| self.follower.receive(notice, now))?;
        self.note(&self.kernel.status()?);
        self.follower
            .end_scan(self.health.lost_events == self.mended.0, now);
        self.scanned = Instant::now();
        self.next_scan_allowed = self.scanned + (self.scanned - now.instant) * SCAN_DUTY;
        kernel::trim_heap();
        self.redirect()
    }

    /// Drops what the kernel side charged before it knew the processes and had the counters.
    fn begin_counting(&mut self) -> Result<(), Error> {
        self.counters.install(&mut self.kernel)?;
        self.counters.explain();
        self.kernel.turn()?;
        self.kernel.take_ledger().map(drop)
    }

    /// The number of counters is fixed when the programs are loaded. The old ones count until the new ones can.
    fn replace_kernel(&mut self, settings: &Settings, wishes: Wishes) -> Result<(), Error> {
        let counters = Counters::open(&self.machine, settings)?;
        let mut kernel = Kernel::load(&counters.shape(), &settings.exclude_cpus, wishes)?;
        counters.install(&mut kernel)?;
        let mut notices = Vec::new();
        kernel.scan(&mut |notice| notices.push(notice))?;
        // Back to back, so that one takes over where the other ends.
        kernel.turn()?;
        self.kernel.turn()?;
        kernel.take_ledger()?;
        self.post_ledger()?;

        let (old, new) = (self.counters.columns(), counters.columns());
        let origins: Vec<_> = new
            .iter()
            .map(|new| old.iter().position(|old| old.measure == new.measure))
            .collect();
        self.follower.forget_accounts(&origins);
        self.follower.begin_scan();
        let now = Moment::now();
        notices
            .into_iter()
            .for_each(|notice| self.follower.receive(notice, now));
        // One that the old side saw exit is a stranger by now. This gives it a target, before the new side reports that.
        self.follower.end_scan(true, now);
        kernel.drain(&mut |notice| self.follower.receive(notice, now));

        (self.kernel, self.past_health) = (kernel, self.health);
        let earlier = std::mem::replace(&mut self.counters, counters);
        self.counters.succeed(earlier);
        self.counters.install(&mut self.kernel)?;
        kernel::trim_heap();
        Ok(())
    }

    fn note(&mut self, status: &[CpuStatus]) {
        self.is_skipping = status.iter().any(|cpu| cpu.is_skipping);
        self.health = self.past_health;
        for CpuStatus { statistics, .. } in status {
            self.health.counter_reads += statistics.reads;
            self.health.counter_read_time += Duration::from_nanos(statistics.reading_ns);
            self.health.skipped_reads += statistics.skipped_reads;
            self.health.missed_switches += statistics.missed_switches;
            self.health.lost_events += statistics.lost_reports;
            self.health.map_overflows += statistics.overflows;
        }
    }
}
