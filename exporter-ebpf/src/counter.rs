//! Turns a counter's cumulative readings into the events of one run.

use bytemuck::{Pod, Zeroable};

use crate::Count;

/// The most counters that a CPU can have open.
pub const MAX_COUNTERS: usize = 32;

/// The part of an interval for which a counter was on the PMU is a fraction of this.
pub const WHOLE: u64 = 1 << 16;

/// [`CounterState::events_per_run`] has this many bits after the point.
const FRACTION_BITS: u32 = 16;
/// It is an average over about this many runs.
const MEMORY_RUNS: u64 = 512;

/// What holds for one CPU's counters, with a bit for each.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct CounterFlags {
    /// Those whose event cannot happen on this kind of core.
    pub foreign: u64,
    /// Those that run whenever the one before them does. Their times, which are half the cost of a read, are not read.
    pub untimed: u64,
    /// Those that are disabled now. They are not read, and their time is uncounted.
    pub off: u64,
}

/// A counter as the kernel reports it. All zero if it could not be read.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Reading {
    /// Events.
    pub events: u64,
    /// Time for which it was enabled.
    pub enabled: u64,
    /// Time for which it was on the PMU.
    pub running: u64,
}

impl Reading {
    /// The part of the time since `before` for which the counter ran, out of [`WHOLE`]. Zero if that is unknown.
    #[inline(always)]
    pub fn running_share(&self, before: &Self) -> u64 {
        if before.enabled == 0 || self.enabled <= before.enabled {
            return 0;
        }
        let enabled = self.enabled - before.enabled;
        let running = self.running.wrapping_sub(before.running);
        if running >= enabled {
            WHOLE
        } else {
            // Rounded up, so that the events of a moment on the PMU are kept.
            (running * WHOLE + enabled - 1) / (enabled | 1)
        }
    }
}

/// What a CPU remembers of one counter.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct CounterState {
    /// The last reading.
    pub last: Reading,
    /// A moving average of the events in a skipped run, whoever ran.
    events_per_run: u64,
}

impl CounterState {
    /// Takes note that `runs` skipped runs, and nothing else, had `events`:
    /// `mean = (mean × MEMORY_RUNS + events) / (MEMORY_RUNS + runs)`.
    #[inline(always)]
    pub fn learn(&mut self, events: u64, runs: u64) {
        let sum = (self.events_per_run * MEMORY_RUNS).wrapping_add(events << FRACTION_BITS);
        self.events_per_run = sum.checked_div(MEMORY_RUNS + runs).unwrap_or(0);
    }

    /// Adds a run of `span_ns` to `count`. The counter saw `events` since it was last read, and ran for `share` of
    /// that time. The run's own events are `events - share × skipped_runs × events_per_run`.
    #[inline(always)]
    pub fn charge(
        &self,
        count: &mut Count,
        events: u64,
        share: u64,
        span_ns: u64,
        skipped_runs: u64,
    ) {
        let per_run = self.events_per_run.wrapping_mul(share) / WHOLE;
        let skipped = (per_run * skipped_runs + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS;
        count.events += events.wrapping_sub(skipped) as i64;
        // In two parts, so that no product overflows and the whole share loses nothing.
        count.counted_ns += span_ns / WHOLE * share + span_ns % WHOLE * share / WHOLE;
    }
}
