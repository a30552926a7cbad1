//! Each CPU adds charges to lines of its own, and writes a line to the shared ledger when it needs the room or is
//! flushed. So a process that runs on every CPU does not make them all write to one cache line.

use aya_ebpf::bindings::BPF_NOEXIST;
use cpucache_ebpf::{Charge, Count, Cpu, LINES_PER_CPU, Line};

use crate::kernel::atomic_add;
use crate::maps::{self, LEDGER_0, LEDGER_1, LINES, OVERFLOW, layout};
use crate::ring;

/// The line that holds the charges of the current run's owner.
#[inline(always)]
pub fn charge_for_run(cpu: &mut Cpu) -> Option<&'static mut Charge> {
    let key = cpu.run.owner.key(cpu.run.weight);
    // Two owners that collide on one CPU do not on the others.
    let multiplier = maps::SCATTER.wrapping_mul(u64::from(cpu.number) * 2 + 1);
    let line = line(
        cpu,
        ((key ^ key >> 32).wrapping_mul(multiplier) >> (64 - LINES_PER_CPU.ilog2())) as u32,
    )?;
    if line.key != key {
        write_back(cpu, line);
        line.key = key;
        if cpu.ledger_entries >= layout!(ledger_quota) {
            cpu.ledger_entries = 0;
            ring::ask_for_collection();
        }
    }
    Some(&mut line.charge)
}

#[inline(always)]
pub fn write_all_back(cpu: &mut Cpu) {
    for index in 0..LINES_PER_CPU {
        if let Some(line) = line(cpu, index) {
            write_back(cpu, line);
        }
    }
}

#[inline(always)]
fn line(cpu: &Cpu, index: u32) -> Option<&'static mut Line> {
    maps::value(LINES.get_ptr_mut(cpu.number * LINES_PER_CPU + index))
}

/// The counts of the counters in use: the map has no room for the others.
#[inline(always)]
pub fn counts(charge: &mut Charge) -> impl Iterator<Item = &mut Count> {
    charge.counts.iter_mut().take(layout!(counters) as usize)
}

#[inline(never)]
fn write_back(cpu: &mut Cpu, line: &mut Line) {
    if line.key == 0 {
        return;
    }
    let ledger = if cpu.side == 0 { &LEDGER_0 } else { &LEDGER_1 };
    let mut entry = ledger.get_ptr_mut(&line.key);
    if entry.is_none() {
        if ledger
            .insert(&line.key, &line.charge, BPF_NOEXIST.into())
            .is_ok()
        {
            cpu.ledger_entries += 1;
        } else {
            // Another CPU was first, or the ledger is full.
            entry = ledger.get_ptr_mut(&line.key).or_else(|| {
                cpu.statistics.overflows += 1;
                OVERFLOW.get_ptr_mut(cpu.side)
            });
        }
    }
    let charge = &mut line.charge;
    if let Some(entry) = maps::value(entry) {
        atomic_add(&mut entry.cpu_ns, charge.cpu_ns);
        atomic_add(&mut entry.reading_ns, charge.reading_ns);
        atomic_add(&mut entry.switches, charge.switches);
        for (total, count) in entry.counts.iter_mut().zip(counts(charge)) {
            atomic_add(&mut total.events, count.events);
            atomic_add(&mut total.counted_ns, count.counted_ns);
        }
    }
    (line.key, charge.cpu_ns, charge.reading_ns, charge.switches) = (0, 0, 0, 0);
    for count in counts(charge) {
        // SAFETY: these are references. A plain store would become a `memset` that goes byte by byte.
        unsafe {
            (&raw mut count.events).write_volatile(0);
            (&raw mut count.counted_ns).write_volatile(0);
        }
    }
}
