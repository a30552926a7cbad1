//! Reads a CPU's counters.

use core::mem::MaybeUninit;
use core::ptr;

use aya_ebpf::bindings::BPF_F_CURRENT_CPU;
use aya_ebpf::helpers::generated::{bpf_perf_event_read, bpf_perf_event_read_value};
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerfEventArray;
use cpucache_ebpf::{Baseline, Charge, Cpu};

use crate::kernel::opaque;
use crate::maps::layout;

/// aya cuts a perf event array down to one entry for each CPU, so each counter has its own.
macro_rules! counters {
    ($($index:literal $name:ident)*) => {
        $(#[map] static $name: PerfEventArray<u32> = PerfEventArray::new(0);)*

        /// Moves the baselines up to now, and adds what the counters gained to `charge`.
        #[inline(never)]
        pub fn read(cpu: &mut Cpu, mut charge: Option<&mut Charge>) {
            let mut share = 0;
            $(
                if $index >= layout!(counters) {
                    return;
                }
                read_one(cpu, charge.as_deref_mut(), &$name, $index, &mut share);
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

/// The part of a run for which a counter was on the PMU is a fraction of this.
const WHOLE: u64 = 1 << 16;

/// `share` comes in as the last counter's part of the run, and goes out as this one's. It is zero if unknown.
#[inline(always)]
fn read_one(
    cpu: &mut Cpu,
    charge: Option<&mut Charge>,
    counter: &PerfEventArray<u32>,
    index: usize,
    share: &mut u64,
) {
    let counter = ptr::from_ref(counter).cast_mut().cast();
    let earlier_events = cpu.baselines[index].events;
    if cpu.wiring.untimed >> index & 1 != 0 {
        // SAFETY: the helper checks the map. It fails only where it has failed for the last counter.
        cpu.baselines[index].events = unsafe { bpf_perf_event_read(counter, BPF_F_CURRENT_CPU) };
    } else {
        let mut now = MaybeUninit::<Baseline>::uninit();
        // SAFETY: the helper fills the whole value, with zeros if it fails.
        let now = unsafe {
            bpf_perf_event_read_value(
                counter,
                BPF_F_CURRENT_CPU,
                now.as_mut_ptr().cast(),
                size_of::<Baseline>() as u32,
            );
            now.assume_init()
        };
        let before = core::mem::replace(&mut cpu.baselines[index], now);
        let is_dead = charge.is_some() && now.enabled == before.enabled && now.enabled != 0;
        cpu.statistics.dead_reads += u64::from(is_dead);
        *share = opaque(running_share(before, now));
    }
    let Some(charge) = charge else { return };
    let (count, span) = (
        &mut charge.counts[index],
        cpu.run.span_ns(layout!(clocks) >> index & 1 != 0),
    );
    if *share == 0 {
        count.counted_ns += span * (cpu.wiring.foreign >> index & 1);
        return;
    }
    count.events += cpu.baselines[index].events.wrapping_sub(earlier_events);
    count.counted_ns += if *share == WHOLE {
        span
    } else {
        span * *share / WHOLE
    };
}

#[inline(always)]
fn running_share(before: Baseline, now: Baseline) -> u64 {
    if before.enabled == 0 || now.enabled <= before.enabled {
        return 0;
    }
    let (enabled, running) = (
        now.enabled - before.enabled,
        now.running.wrapping_sub(before.running),
    );
    // Rounded up, so that the events of a moment on the PMU are kept.
    if running >= enabled {
        WHOLE
    } else {
        (running * WHOLE + enabled - 1) / (enabled | 1)
    }
}
