//! Finds whom to charge for a task.
//!
//! Each CPU keeps memos of the owners that it found lately, because a hash lookup is a sixth of what a switch costs.
//! A memo holds for one edition of the record, and whoever changes a record's owner starts the next edition.

use cpucache_ebpf::{Cpu, MEMOS_PER_CPU, Memo, Owner, Process};

use crate::kernel::atomic_add;
use crate::maps::{self, EDITION_BITS, EDITIONS, layout};
use crate::task::Scheduled;

/// A process is young for this many turns on a CPU. It has no memos until then.
const YOUNG_RUNS: u32 = 64;

/// Returns whom to charge for a task, and whether its process is young.
#[inline(always)]
pub fn find(cpu: &mut Cpu, task: impl Scheduled) -> (Owner, bool) {
    if task.is_kernel_thread() {
        // One that borrows a process's memory can take page faults.
        let still = layout!(still_in_idle) != 0 && !task.has_user_memory();
        return (if still { Owner::IDLE } else { Owner::NOBODY }, false);
    }
    let key = task.key();
    // SAFETY: it is a reference. Other CPUs write there, and it must be read before the record.
    let edition = edition(key).map_or(0, |edition| unsafe { core::ptr::read_volatile(edition) });
    let memo = &mut cpu.memos[slot(key) as usize % MEMOS_PER_CPU];
    if (memo.key, memo.edition) == (key, edition) {
        return (memo.owner, false);
    }
    match maps::process(key) {
        Some(process) if process.runs < YOUNG_RUNS => {
            process.runs += 1;
            (process.owner(), true)
        }
        Some(process) => {
            *memo = Memo {
                key,
                edition,
                owner: process.owner(),
            };
            (memo.owner, false)
        }
        // From a nested PID namespace, most such tasks are simply out of sight.
        None if task.has_user_memory() && maps::shared().is_some_and(|it| it.pid_level == 0) => {
            (Owner::UNKNOWN, false)
        }
        None => (Owner::NOBODY, false),
    }
}

/// Call after the record under `key` has changed its owner, or before it is removed.
#[inline(always)]
pub fn void_memos(key: u64, process: &Process) {
    if let Some(edition) = edition(key).filter(|_| process.runs >= YOUNG_RUNS) {
        atomic_add(edition, 1);
    }
}

/// eBPF has no barriers, so a memo that was made just as its record changed can be wrong. This ends that.
#[inline(always)]
pub fn forget(cpu: &mut Cpu) {
    cpu.memos.iter_mut().for_each(|memo| memo.key = 0);
}

#[inline(always)]
fn edition(key: u64) -> Option<&'static mut u64> {
    maps::value(EDITIONS.get_ptr_mut(slot(key)))
}

#[inline(always)]
fn slot(key: u64) -> u32 {
    (key.wrapping_mul(maps::SCATTER) >> (64 - EDITION_BITS)) as u32
}
