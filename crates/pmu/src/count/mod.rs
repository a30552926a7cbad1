//! Counts events in a region of the caller's code, in other threads or processes, or on whole CPUs.
//!
//! ```
//! use cpucache_pmu::count::Counters;
//! use cpucache_pmu::metric::Report;
//!
//! let mut counters = Counters::builder().hierarchy().event("page-faults").open()?;
//!
//! counters.start()?;
//! let items = std::hint::black_box(vec![1_u64; 1_000_000]);
//! counters.stop()?;
//!
//! let counts = counters.read()?;
//! assert!(counts.get("page-faults").unwrap() > 0);
//! if let Some(misses) = counts.get("llc_miss") {
//!     println!("{misses} reads went to memory");
//! }
//! print!("{}", Report::of(counts).per(items.len() as f64));
//! # Ok::<(), cpucache_pmu::Error>(())
//! ```
//!
//! What a machine cannot count is no error: its count is `None`, and [`Counter::unavailable`] says why.

mod builder;
mod counts;
pub(crate) mod formula;
mod group;
mod open;
mod turns;

use std::time::{Duration, Instant};

pub use builder::{Builder, measure_named, supported};
pub use counts::{Count, Counter, Counts};
use group::OpenGroup;
use turns::Turns;

use crate::{Error, RawCount};

/// Opened counters. They count between [`Counters::start`] and [`Counters::stop`], and keep their counts until
/// [`Counters::lap`].
#[derive(Debug)]
pub struct Counters {
    /// Software first, so that hardware counters start last and stop first.
    groups: Vec<OpenGroup>,
    /// Present if the hardware counters do not all fit.
    turns: Option<Turns>,
    begins_at_exec: bool,
    running_since: Option<Instant>,
    /// The length of the finished spans since the last lap.
    elapsed: Duration,
    /// What each slot held at the last lap.
    baseline: Vec<RawCount>,
    counts: Counts,
}

impl Counters {
    /// Begins to choose counters for the calling thread.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Every counter that was asked for, available or not.
    pub fn requested(&self) -> &[Counter] {
        self.counts.counters()
    }

    /// The counters that were opened.
    pub fn enabled(&self) -> impl Iterator<Item = &Counter> {
        self.requested()
            .iter()
            .filter(|counter| counter.unavailable.is_none())
    }

    /// Starts counting, or goes on with it. For a held command this starts only the clock, and the exec the rest.
    #[inline]
    pub fn start(&mut self) -> Result<(), Error> {
        self.running_since.get_or_insert_with(Instant::now);
        let at_exec = std::mem::take(&mut self.begins_at_exec);
        let mut groups = self
            .groups
            .iter()
            .filter(|group| !group.takes_turns && !at_exec);
        self.turns
            .as_ref()
            .map_or(Ok(()), |turns| turns.start(at_exec))
            .and_then(|()| groups.try_for_each(|group| group.events.enable()))
            .map_err(|e| Error::system("start counting", e))
    }

    /// Stops counting.
    #[inline]
    pub fn stop(&mut self) -> Result<(), Error> {
        let mut groups = self.groups.iter().rev().filter(|group| !group.takes_turns);
        let stopped = groups
            .try_for_each(|group| group.events.disable())
            .and_then(|()| self.turns.as_ref().map_or(Ok(()), Turns::stop));
        self.elapsed += self
            .running_since
            .take()
            .map_or(Duration::ZERO, |since| since.elapsed());
        stopped.map_err(|e| Error::system("stop counting", e))
    }

    /// The counts since the last lap, whether stopped or running. This allocates nothing, and where the kernel allows
    /// it, a thread reads its own running hardware counters without a system call.
    pub fn read(&mut self) -> Result<&Counts, Error> {
        self.collect()?;
        Ok(&self.counts)
    }

    /// Like [`Counters::read`], and counts again from zero. No event falls between two laps.
    ///
    /// ```
    /// let mut counters = cpucache_pmu::count::Counters::builder().event("page-faults").open()?;
    /// counters.start()?;
    /// for megabytes in [40, 80] {
    ///     std::hint::black_box(vec![1_u8; megabytes << 20]);
    ///     println!("{megabytes} MiB: {} faults", counters.lap()?.get("page-faults").unwrap());
    /// }
    /// # Ok::<(), cpucache_pmu::Error>(())
    /// ```
    pub fn lap(&mut self) -> Result<&Counts, Error> {
        let now = self.collect()?;
        for (baseline, gain) in self.baseline.iter_mut().zip(&self.counts.slots) {
            *baseline += gain.unwrap_or_default();
        }
        self.elapsed = Duration::ZERO;
        self.running_since = self.running_since.and(Some(now));
        Ok(&self.counts)
    }

    /// Whether a read just now needed no system call for the hardware counters.
    pub fn reads_in_user_space(&self) -> bool {
        self.groups
            .iter()
            .any(|group| group.read_in_user_space(|_, _| {}))
    }

    fn collect(&mut self) -> Result<Instant, Error> {
        let slots = &mut self.counts.slots;
        slots.fill(Some(RawCount::default()));
        let mut add = |slot: usize, count: Option<RawCount>| {
            slots[slot] = slots[slot].zip(count).map(|(mut sum, count)| {
                sum += count;
                sum
            });
        };
        let unreadable = |cause| Error::system("read the counters", cause);
        for group in self.groups.iter().rev() {
            group.read(&mut add).map_err(unreadable)?;
        }
        if let Some(turns) = &self.turns {
            turns
                .read_times(|slot, time| add(slot, Some(time)))
                .map_err(unreadable)?;
        }
        for (total, baseline) in slots.iter_mut().zip(&self.baseline) {
            *total = total.map(|total| total.since(*baseline));
        }
        let now = Instant::now();
        self.counts.elapsed = self.elapsed
            + self
                .running_since
                .map_or(Duration::ZERO, |since| now - since);
        Ok(now)
    }
}
