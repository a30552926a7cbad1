//! Turns a counter's cumulative readings into the events of one run.

use bytemuck::{Pod, Zeroable};

use crate::Count;

/// The most counters that a CPU can have open.
pub const MAX_COUNTERS: usize = 32;

/// The part of an interval for which a counter was on the PMU is a fraction of this.
pub const WHOLE: u64 = 1 << 16;

/// A counter that was displaced for part of an interval is believed only if it ran for this long. Beside a task's pinned
/// events it runs only during context switches, and would report that the task has no events.
const MIN_PARTIAL_RUNNING_NS: u64 = 100_000;
/// The interval must be this long too. In shorter ones, the limit above would mostly drop the start, and with it the misses
/// that follow a wake-up. The kernel rotates counters no faster than this, so some short intervals are counted whole.
const MIN_PARTIAL_ENABLED_NS: u64 = 1_000_000;

/// Events per run have this many bits after the point.
const FRACTION_BITS: u32 = 16;
/// A surplus of one event raises the events per skipped run by `1 / 2^GAIN_BITS`.
const GAIN_BITS: u32 = 10;
/// The range of events per skipped run closes in by `1 / 2^DECAY_BITS` with each gap.
const DECAY_BITS: u32 = 10;
/// The surplus is kept within this many times the top of that range.
const MAX_SURPLUS: u64 = 32;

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
    /// Those that are scaled by the first counter, which is then that of cycles, and by the second, of instructions.
    /// What they see while that is uncounted has nothing to be compared with, and is left uncounted too.
    pub scaled_by: [u64; 2],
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
        } else if running < MIN_PARTIAL_RUNNING_NS || enabled < MIN_PARTIAL_ENABLED_NS {
            0
        } else {
            // Rounded up, so that the events of a small part are kept.
            (running * WHOLE + enabled - 1) / (enabled | 1)
        }
    }
}

/// What a CPU remembers of one counter.
///
/// The read at the end of a long run also holds the events of the *gap*: the short runs skipped before it. An average
/// of other gaps would be biased, since long runs come in the busy phases. But the sampled runs say how many events
/// all gaps have together, and the reads say how many the other gaps had. The rest were in the gaps before long runs:
///
/// ```text
/// surplus        = Σ (weight - 1) × a sampled run's events - Σ a gap's events - Σ what was taken off long runs
/// events_per_run = the middle of the range that recent gaps had + surplus / 2^GAIN_BITS, kept near that range
/// ```
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct CounterState {
    /// The last reading.
    pub last: Reading,
    /// Already divided by `2^GAIN_BITS`.
    surplus: i64,
    /// The range of events per run in recent gaps.
    lowest: u64,
    highest: u64,
}

impl CounterState {
    /// Takes note that a gap of `runs`, and nothing else, had `events`.
    #[inline(always)]
    pub fn end_gap(&mut self, events: u64, runs: u64) {
        let mean = (events << FRACTION_BITS).checked_div(runs).unwrap_or(0);
        let step = (self.highest - self.lowest) >> DECAY_BITS;
        self.lowest = (self.lowest + step).min(mean);
        self.highest = (self.highest - step).max(mean);
        // A lasting mismatch must not build up for ever.
        let limit = (self.highest * MAX_SURPLUS) as i64;
        self.surplus = (self.surplus - gain(events)).max(-limit).min(limit);
    }

    /// Returns a counted run's own part of the `events` since the last read.
    #[inline(always)]
    pub fn end_run(&mut self, events: u64, weight: u64, skipped_runs: u64) -> u64 {
        let middle = ((self.lowest + self.highest) / 2) as i64;
        let per_run = ((middle + self.surplus).max(0) as u64)
            .max(self.lowest)
            .min(2 * self.highest - self.lowest);
        let expected = per_run.wrapping_mul(skipped_runs) + (1 << (FRACTION_BITS - 1));
        let skipped = (expected >> FRACTION_BITS).min(events);
        self.surplus += gain(events.wrapping_mul(weight - 1)) - gain(skipped);
        events - skipped
    }
}

#[inline(always)]
fn gain(events: u64) -> i64 {
    (events << (FRACTION_BITS - GAIN_BITS)) as i64
}

impl Count {
    /// Adds a run of `span_ns` and `work`, for `share` of which the counter was on the PMU.
    #[inline(always)]
    pub fn add_run(&mut self, events: u64, share: u64, span_ns: u64, work: u64) {
        self.events += events;
        self.counted_ns += part(span_ns, share);
        self.counted_work += part(work, share);
    }
}

/// A run of up to 2^48 nanoseconds or cycles does not overflow, and collections end every run far sooner.
#[inline(always)]
fn part(amount: u64, share: u64) -> u64 {
    amount.wrapping_mul(share) / WHOLE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_displaced_counter_needs_more_than_the_time_of_a_switch() {
        let share = |running: u64, enabled: u64| {
            let reading = |running, enabled| Reading {
                events: 0,
                enabled,
                running,
            };
            reading(7 + running, 9 + enabled).running_share(&reading(7, 9))
        };
        assert_eq!(share(3000, 3000), WHOLE);
        assert_eq!(share(3000, 60_000), 0);
        assert_eq!(share(600_000, 800_000), 0);
        assert_eq!(share(3000, 4_000_000), 0);
        assert_eq!(share(1_000_000, 4_000_000), WHOLE / 4);
    }
}
