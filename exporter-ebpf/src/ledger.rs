//! The keys and values of the ledger, which holds what each owner was charged since the last collection.

use bytemuck::{Pod, Zeroable};

use crate::{MAX_COUNTERS, Owner};

/// The entries of each CPU's own write-back cache in front of the ledger. Each is a [`LedgerKey`] and a [`Charge`].
pub const CACHE_SLOTS: u32 = 64;

/// A thread's name as the kernel keeps it: up to 15 bytes, then zeros.
pub type Name = [u64; 2];

/// What a ledger entry is for.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct LedgerKey {
    /// Who ran.
    pub owner: Owner,
    /// Of the runs in this entry, one in this many was counted.
    pub weight: u32,
    /// The last-level cache that they ran under, by the lowest CPU that shares it.
    pub domain: u32,
    /// The threads' name, if the process is split by thread. Otherwise zeros.
    pub thread: Name,
}

/// What an owner was charged. The maps are made with room for the counters in use only.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Charge {
    /// What needs no counter, and is never estimated.
    pub usage: Usage,
    /// One for each counter.
    pub counts: [Count; MAX_COUNTERS],
}

impl Charge {
    /// The size with this many counters.
    pub const fn size(counters: usize) -> usize {
        size_of::<Usage>() + counters * size_of::<Count>()
    }
}

/// What the switch hook measures without a counter.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Usage {
    /// Time on a CPU.
    pub cpu_ns: u64,
    /// The part of that time that went to reading counters.
    pub reading_ns: u64,
    /// Times that a thread left a CPU.
    pub switches: u64,
    /// What the threads' own counts gained.
    pub task: TaskCounts,
}

impl Usage {
    /// The time in which a counter could have counted the owner's own work. Leaving the read out keeps counted runs
    /// from looking slower than uncounted ones; a clock runs on through it.
    #[inline(always)]
    pub fn span_ns(&self, is_clock: bool) -> u64 {
        if is_clock {
            self.cpu_ns
        } else {
            self.cpu_ns.wrapping_sub(self.reading_ns)
        }
    }
}

/// The counts that the kernel keeps in every thread's `task_struct`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct TaskCounts {
    /// Minor and major page faults.
    pub page_faults: u64,
    /// Time spent ready to run, and waiting for a CPU.
    pub wait_ns: u64,
    /// Moves to another CPU.
    pub migrations: u64,
}

impl TaskCounts {
    /// Adds what a thread gained between two moments.
    #[inline(always)]
    pub fn add_difference(&mut self, before: &Self, after: &Self) {
        self.page_faults += after.page_faults.wrapping_sub(before.page_faults);
        self.wait_ns += after.wait_ns.wrapping_sub(before.wait_ns);
        self.migrations += after.migrations.wrapping_sub(before.migrations);
    }
}

/// One counter's part of a [`Charge`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Count {
    /// Events seen.
    pub events: u64,
    /// The part of [`Usage::span_ns`] in which they were seen.
    pub counted_ns: u64,
    /// The cycles or instructions in that time, if the counter is [scaled by](crate::CounterFlags::scaled_by) them.
    pub counted_work: u64,
}
