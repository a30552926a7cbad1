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
/// The built-in counters are read with no call. Inlining all would add 2 kB for each to every program, of which the
/// loader keeps a copy.
const INLINED: usize = 8;

/// aya cuts a perf event array down to one entry for each CPU, so each counter has its own. A loop over them would
/// take older verifiers past their limit.
macro_rules! counters {
    ($($index:literal $name:ident)*) => {
        $(#[map] static $name: PerfEventArray<u32> = PerfEventArray::new(0);)*

        /// Reads the counters, and adds the current run's events to `counts`.
        #[inline(never)]
        pub fn charge(cpu: &mut Cpu, mut counts: Counts, weight: u64, skipped_runs: u64) {
            let mut run = CountedRun { weight, skipped_runs, work: [0; 2], unusable: 0 };
            $(
                let Some(count) = counts.get($index) else { return };
                if const { $index < INLINED } {
                    charge_one(cpu, &$name, $index, count, &mut run);
                } else {
                    call_charge_one(cpu, &$name, $index, count, &mut run);
                }
            )*
        }

        /// Reads the counters, and charges nobody. What they gained is that of `skipped_runs`, and then of a counted
        /// run unless `weight` is zero.
        #[inline(never)]
        pub fn take_baselines(cpu: &mut Cpu, weight: u64, skipped_runs: u64) {
            $(
                if $index >= layout!(counters) {
                    return;
                }
                if const { $index < INLINED } {
                    take_baseline(cpu, &$name, $index, weight, skipped_runs);
                } else {
                    call_take_baseline(cpu, &$name, $index, weight, skipped_runs);
                }
            )*
        }
    };
}

counters! {
    0 COUNTER_0 1 COUNTER_1 2 COUNTER_2 3 COUNTER_3 4 COUNTER_4 5 COUNTER_5 6 COUNTER_6 7 COUNTER_7
    8 COUNTER_8 9 COUNTER_9 10 COUNTER_10 11 COUNTER_11 12 COUNTER_12 13 COUNTER_13 14 COUNTER_14 15 COUNTER_15
    16 COUNTER_16 17 COUNTER_17 18 COUNTER_18 19 COUNTER_19 20 COUNTER_20 21 COUNTER_21 22 COUNTER_22 23 COUNTER_23
    24 COUNTER_24 25 COUNTER_25 26 COUNTER_26 27 COUNTER_27 28 COUNTER_28 29 COUNTER_29 30 COUNTER_30 31 COUNTER_31
}

type Counter = PerfEventArray<u32>;

/// The run that is being charged.
struct CountedRun {
    weight: u64,
    skipped_runs: u64,
    /// Its cycles and instructions, once the first two counters have been read.
    work: [u64; 2],
    /// A bit for each counter that is scaled by one that saw none of it.
    unusable: u64,
}

#[inline(never)]
fn call_charge_one(
    cpu: &mut Cpu,
    counter: &Counter,
    index: usize,
    count: &mut Count,
    run: &mut CountedRun,
) {
    charge_one(cpu, counter, index, count, run);
}

#[inline(never)]
fn call_take_baseline(
    cpu: &mut Cpu,
    counter: &Counter,
    index: usize,
    weight: u64,
    skipped_runs: u64,
) {
    take_baseline(cpu, counter, index, weight, skipped_runs);
}

#[inline(always)]
fn charge_one(
    cpu: &mut Cpu,
    counter: &Counter,
    index: usize,
    count: &mut Count,
    run: &mut CountedRun,
) {
    let index = index % MAX_COUNTERS;
    let (mut events, mut share) = read(cpu, counter, index);
    // These bits are multiplied by, since each branch would add to what the verifier walks.
    let bit = |mask: u64| opaque(mask >> index & 1);
    if share == 0 {
        events = 0;
        share = WHOLE * bit(cpu.flags.foreign & !cpu.flags.off);
    } else {
        events = cpu.counters[index].end_run(events, run.weight, run.skipped_runs);
    }
    let is_usable = bit(!run.unusable);
    let (events, share) = (events * is_usable, share * is_usable);
    let scaled_by = &cpu.flags.scaled_by;
    let work = run.work[0] * bit(scaled_by[0]) + run.work[1] * bit(scaled_by[1]);
    let span_ns = cpu.run.usage.span_ns(layout!(clocks) >> index & 1 != 0);
    count.add_run(events, share, span_ns, work);
    if let Some(work) = run.work.get_mut(index) {
        match events.wrapping_mul(WHOLE).checked_div(share) {
            Some(in_whole_run) => *work = in_whole_run,
            None => run.unusable |= scaled_by[index],
        }
    }
}

#[inline(always)]
fn take_baseline(cpu: &mut Cpu, counter: &Counter, index: usize, weight: u64, skipped_runs: u64) {
    let index = index % MAX_COUNTERS;
    let (events, share) = read(cpu, counter, index);
    if share != 0 && weight != 0 {
        cpu.counters[index].end_run(events, weight, skipped_runs);
    } else if share != 0 && skipped_runs != 0 {
        cpu.counters[index].end_gap(events, skipped_runs);
    }
}

/// Returns the events since the last read, and the part of that time for which the counter ran, or zero if that is
/// unknown. Call it for the counters in order.
#[inline(always)]
fn read(cpu: &mut Cpu, counter: &Counter, index: usize) -> (u64, u64) {
    let counter = ptr::from_ref(counter).cast_mut().cast();
    let last = &mut cpu.counters[index].last;
    let (earlier_events, share) = (last.events, &mut cpu.last_share);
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
    // SAFETY: it is a reference. The verifier knows nothing of a map's contents, so its paths join here.
    let share = unsafe { ptr::from_ref(share).read_volatile() };
    (opaque(last.events.wrapping_sub(earlier_events)), share)
}
