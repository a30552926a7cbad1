//! Charges the counts that the kernel keeps for each thread: page faults, run-queue wait and migrations.

use aya_ebpf::bindings::BPF_ANY;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use cpucache_ebpf::{Cpu, TaskCounts, Thread};

use crate::maps::layout;
use crate::task::Scheduled;

/// Followed threads that have left a CPU at least once.
#[map]
static THREADS: HashMap<u64, Thread> = HashMap::with_max_entries(1, 0);

/// Notes the counts of a thread that is coming on. A new thread starts from zero, so that its first wait is whole.
///
/// They stand in for a missing record. Page faults are then still exact, and so is a wait on one CPU's queue.
#[inline(always)]
pub fn arrive(cpu: &mut Cpu, task: impl Scheduled, is_new: bool) {
    cpu.task = if is_new {
        TaskCounts::default()
    } else {
        task.counts()
    };
}

/// Adds what the running thread has gained to the current run, which must be its owner's.
#[inline(always)]
pub fn charge(cpu: &mut Cpu, task: impl Scheduled, is_leaving: bool) {
    let key = task.address();
    let now = Thread {
        generation: task.start_time().wrapping_add(cpu.generation),
        switches: if layout!(has_excluded_cpus) == 0 {
            0
        } else {
            task.switches()
        },
        charged: task.counts(),
    };
    if let Some(record) = THREADS.get_ptr_mut(&key) {
        // SAFETY: only the CPU that a thread is on uses its record.
        let before = unsafe { record.replace(now) };
        // A switch that was not seen may have been on an excluded CPU, where nothing counts.
        let was_out_of_sight = now.switches > before.switches + u64::from(is_leaving);
        if before.generation == now.generation && !was_out_of_sight {
            cpu.task = before.charged;
        }
    } else if is_leaving && !task.is_exiting() {
        // With no room, the thread goes on without a record.
        let _ = THREADS.insert(&key, &now, BPF_ANY.into());
    }
    cpu.run.usage.task.add_difference(&cpu.task, &now.charged);
    cpu.task = now.charged;
}

#[inline(always)]
pub fn forget(task: impl Scheduled) {
    let _ = THREADS.remove(task.address());
}
