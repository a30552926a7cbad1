//! What the programs remember for each CPU. While a CPU is online, only it writes its own state.

use bytemuck::{Pod, Zeroable};

use crate::{Budget, CounterFlags, CounterState, MAX_COUNTERS, Name, Owner, TaskCounts, Usage};

/// A map value that belongs to one CPU, where one program can interrupt another.
#[repr(C)]
pub struct Guarded<T> {
    /// Not zero while a program is using the value.
    pub busy: u64,
    /// The value.
    pub value: T,
}

/// One CPU's state. What each switch touches comes first.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Cpu {
    /// The key of the process that is running.
    pub process: u64,
    /// Not zero if nothing is counted here.
    pub excluded: u32,
    /// Not zero while the idle task or a kernel thread is running.
    pub in_kernel_thread: u32,
    /// Not zero if the running process's charges are split by thread name.
    pub by_thread: u64,
    /// The running process's generation.
    pub generation: u64,
    /// Whose time is passing.
    pub owner: Owner,
    /// When that owner came on.
    pub since: u64,
    /// The running thread's counts when it came on, or when they were last charged.
    pub task: TaskCounts,
    /// The time since the last change of owner, idle time aside.
    pub run: Run,
    /// The key of the last process that left this CPU with no switch reported.
    pub left_unreported: u64,
    /// Until then, runs end at idle, because the kernel was seen to rotate the counters.
    pub multiplexed_until: u64,
    /// This CPU's number.
    pub number: u32,
    /// Its last-level cache.
    pub domain: u32,
    /// Which of the two ledgers takes this CPU's charges.
    pub side: u32,
    /// Entries added to the ledger since the last flush.
    pub ledger_entries: u32,
    /// How its counters are to be read.
    pub flags: CounterFlags,
    /// Its work.
    pub statistics: Statistics,
    /// Decides which runs are counted.
    pub budget: Budget,
    /// For how much of the time the counter that was read last ran, out of [`WHOLE`](crate::WHOLE).
    pub last_share: u64,
    /// By slot.
    pub counters: [CounterState; MAX_COUNTERS],
    /// Keeps the next CPU's state off this one's cache lines.
    pub padding: [u64; 16],
}

/// One owner's time on a CPU, between two points at which the counters may be read.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Run {
    /// Whom the counters are advancing for.
    pub owner: Owner,
    /// The name of the threads, if the process is split by thread.
    pub thread: Name,
    /// What it has used so far.
    pub usage: Usage,
}

/// A CPU's cumulative work.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Statistics {
    /// Times that the counters were read.
    pub reads: u64,
    /// Time spent on that.
    pub reading_ns: u64,
    /// Reads that the budget left out.
    pub skipped_reads: u64,
    /// Switches that the kernel did not report.
    pub missed_switches: u64,
    /// Reads that found a counter dead, as it is after its CPU was offline.
    pub dead_reads: u64,
    /// Reads that found a counter to have been off the PMU, to make room for someone else's.
    pub displaced_reads: u64,
    /// Times that the running task had perf events of its own that found no free counter.
    pub waiting_tasks: u64,
}

/// What the programs had no room for, on all CPUs together.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Losses {
    /// Reports that found the ring full.
    pub reports: u64,
    /// Entries that found a map full.
    pub overflows: u64,
}

/// The arguments of the `flush` program, which ends a CPU's run and reads its counters.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Flush {
    /// The CPU to flush. The program runs there, unless it is offline.
    pub cpu: u64,
    /// The ledger that takes the CPU's charges from now on. If that is a change, its cache is written back first.
    pub side: u64,
    /// The CPU's [`Cpu::flags`] from now on.
    pub flags: CounterFlags,
    /// Not zero if a charge for which the kernel has no memory is to count as an overflow.
    pub is_last_try: u64,
}

impl Flush {
    /// What the program returns when it must be run again: it interrupted a hook, or used up the CPU's stock of
    /// map entries, which the kernel refills as soon as interrupts are on.
    pub const AGAIN: u32 = 1;
}
