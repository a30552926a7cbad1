//! Reads a CPU's counters.

use core::mem::MaybeUninit;
use core::ptr;

use aya_ebpf::bindings::BPF_F_CURRENT_CPU;
use aya_ebpf::helpers::generated::{bpf_perf_event_read, bpf_perf_event_read_value};
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerfEventArray;
use cpucache_ebpf::{Count, Cpu, MAX_COUNTERS, Reading, WHOLE};

use crate::kernel::opaque;
use crate::ledger::Counts;
use crate::maps::layout;

/// How long runs end at idle after a counter was seen to be multiplexed. Its running time is a share of the wall
/// clock, which would say little of a run that is mostly idle time.
const MULTIPLEXED_NS: u64 = 1_000_000_000;

/// aya cuts a perf event array down to one entry for each CPU, so each counter has its own.
macro_rules! counters {
    ($($index:literal $name:ident)*) => {
        $(#[map] static $name: PerfEventArray<u32> = PerfEventArray::new(0);)*

        #[inline(always)]
        fn counter(index: usize) -> Option<&'static PerfEventArray<u32>> {
            match index {
                $($index => Some(&$name),)*
                _ => None,
            }
        }
    };
}

counters! {
    0 COUNTER_0 1 COUNTER_1 2 COUNTER_2 3 COUNTER_3 4 COUNTER_4 5 COUNTER_5 6 COUNTER_6 7 COUNTER_7
    8 COUNTER_8 9 COUNTER_9 10 COUNTER_10 11 COUNTER_11 12 COUNTER_12 13 COUNTER_13 14 COUNTER_14 15 COUNTER_15
    16 COUNTER_16 17 COUNTER_17 18 COUNTER_18 19 COUNTER_19 20 COUNTER_20 21 COUNTER_21 22 COUNTER_22 23 COUNTER_23
    24 COUNTER_24 25 COUNTER_25 26 COUNTER_26 27 COUNTER_27 28 COUNTER_28 29 COUNTER_29 30 COUNTER_30 31 COUNTER_31
}

/// Reads the counters, and adds the current run's events to `counts`.
#[inline(never)]
pub fn charge(cpu: &mut Cpu, mut counts: Counts, weight: u64, skipped_runs: u64) {
    let (mut share, mut work) = (0, Work::default());
    for index in 0..MAX_COUNTERS {
        let Some(count) = counts.get(index) else {
            return;
        };
        let mut events = read(cpu, index, &mut share);
        let mut counted_share = share;
        if share == 0 {
            events = 0;
            counted_share = WHOLE * ((cpu.flags.foreign & !cpu.flags.off) >> index & 1);
        } else {
            events = cpu.counters[index].end_run(events, weight, skipped_runs);
        }
        work.add_run(cpu, index, count, events, counted_share);
    }
}

/// Reads the counters, and charges nobody. What they gained is that of `skipped_runs`, and then of a counted run unless
/// `weight` is zero.
#[inline(never)]
pub fn take_baselines(cpu: &mut Cpu, weight: u64, skipped_runs: u64) {
    let mut share = 0;
    for index in 0..MAX_COUNTERS {
        if index >= layout!(counters) as usize {
            return;
        }
        let events = read(cpu, index, &mut share);
        if share != 0 && weight != 0 {
            cpu.counters[index].end_run(events, weight, skipped_runs);
        } else if share != 0 && skipped_runs != 0 {
            cpu.counters[index].end_gap(events, skipped_runs);
        }
    }
}

/// What the first two counters say of a run, for those that are scaled by them.
#[derive(Default)]
struct Work {
    /// Its cycles and instructions.
    amounts: [u64; 2],
    /// A bit for each counter that is scaled by one that saw none of it.
    unusable: u64,
}

impl Work {
    /// Adds the `events` that a counter saw in `share` of the current run. Call it for the counters in order.
    #[inline(always)]
    fn add_run(&mut self, cpu: &Cpu, index: usize, count: &mut Count, events: u64, share: u64) {
        // These are products, since each branch would add to what the verifier walks.
        let bit = |mask: u64| opaque(mask >> index & 1);
        let is_usable = bit(!self.unusable);
        let (events, share) = (events * is_usable, share * is_usable);
        let scaled_by = cpu.flags.scaled_by;
        let work = self.amounts[0] * bit(scaled_by[0]) + self.amounts[1] * bit(scaled_by[1]);
        let span_ns = cpu.run.usage.span_ns(layout!(clocks) >> index & 1 != 0);
        count.add_run(events, share, span_ns, work);
        if let Some(amount) = self.amounts.get_mut(index) {
            match events.wrapping_mul(WHOLE).checked_div(share) {
                Some(in_whole_run) => *amount = in_whole_run,
                None => self.unusable |= scaled_by[index],
            }
        }
    }
}

/// Returns the events since the last read. `share` comes in as the part of that time for which the previous counter
/// ran, and goes out as this one's. It is zero if unknown.
#[inline(always)]
fn read(cpu: &mut Cpu, index: usize, share: &mut u64) -> u64 {
    let Some(counter) = counter(index) else {
        return 0;
    };
    let counter = ptr::from_ref(counter).cast_mut().cast();
    let last = &mut cpu.counters[index].last;
    let earlier_events = last.events;
    if cpu.flags.off >> index & 1 != 0 {
        last.enabled = 0;
        *share = 0;
    } else if cpu.flags.untimed >> index & 1 != 0 {
        // SAFETY: the helper checks the map. It fails only where it has failed for the previous counter.
        last.events = unsafe { bpf_perf_event_read(counter, BPF_F_CURRENT_CPU) };
    } else {
        let mut now = MaybeUninit::<Reading>::uninit();
        // SAFETY: the helper fills the whole value, with zeros if it fails.
        let now = unsafe {
            bpf_perf_event_read_value(
                counter,
                BPF_F_CURRENT_CPU,
                now.as_mut_ptr().cast(),
                size_of::<Reading>() as u32,
            );
            now.assume_init()
        };
        let before = core::mem::replace(last, now);
        *share = opaque(now.running_share(&before));
        if *share != WHOLE && before.enabled != 0 {
            cpu.statistics.dead_reads += u64::from(now.enabled == before.enabled);
            if now.enabled > before.enabled {
                cpu.statistics.displaced_reads += 1;
                cpu.multiplexed_until = cpu.since + MULTIPLEXED_NS;
            }
        }
    }
    opaque(last.events.wrapping_sub(earlier_events))
}
