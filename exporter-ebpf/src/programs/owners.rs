//! Finds whom to charge for a task.

use cpucache_ebpf::{Cpu, Owner};

use crate::maps::{self, layout};
use crate::task::Scheduled;

/// A process is young until it has come on a CPU this many times.
pub const YOUNG_RUNS: u64 = 64;

/// Notes that a task's process is the one running. Returns whom to charge, and whether the process is young.
#[inline(always)]
pub fn enter(cpu: &mut Cpu, task: impl Scheduled) -> (Owner, bool) {
    cpu.process = task.key();
    cpu.by_thread = 0;
    cpu.in_kernel_thread = task.is_kernel_thread().into();
    if task.is_kernel_thread() {
        // One that borrows a process's memory can take page faults.
        let still = layout!(still_in_idle) != 0 && !task.has_user_memory();
        return (if still { Owner::IDLE } else { Owner::NOBODY }, false);
    }
    let Some(process) = maps::process(cpu.process) else {
        // From a nested PID namespace, most such tasks are simply out of sight.
        let is_unknown = task.has_user_memory() && maps::pid_namespace().level == 0;
        return (
            if is_unknown {
                Owner::UNKNOWN
            } else {
                Owner::NOBODY
            },
            false,
        );
    };
    cpu.by_thread = process.by_thread.get();
    cpu.generation = process.generation.get();
    let runs = process.runs.get();
    if runs < YOUNG_RUNS {
        process.runs.set(runs + 1);
    }
    (process.owner(), runs < YOUNG_RUNS)
}
