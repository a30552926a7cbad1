//! What the programs remember for each CPU. While a CPU is online, only it writes its own state.

use bytemuck::{Pod, Zeroable};

use crate::{Budget, MAX_COUNTERS, Owner};

/// How many processes' owners a CPU remembers.
pub const MEMOS_PER_CPU: usize = 32;

/// One CPU's state. What each switch touches comes first.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Cpu {
    /// Keeps the neighbour's state off this one's cache lines.
    pub padding: [u64; 16],
    /// The key of the process that is running.
    pub process: u64,
    /// Switches since `since`.
    pub switches: u64,
    /// Not zero if nothing is counted here.
    pub excluded: u32,
    /// Not zero while a hook that a flush could interrupt is changing this state.
    pub busy: u32,
    /// Whose time is passing.
    pub owner: Owner,
    /// When that owner came on.
    pub since: u64,
    /// The key of the last process whose leaving went unreported.
    pub elusive: u64,
    /// The stretch since the last change of owner, idle time aside.
    pub run: Run,
    /// This CPU's number.
    pub number: u32,
    /// Which of the two ledgers takes this CPU's lines.
    pub side: u32,
    /// Not zero while the counters may be read.
    pub lit: u32,
    /// Entries added to the ledger since the last flush.
    pub ledger_entries: u32,
    /// How its counters are to be read.
    pub wiring: Wiring,
    /// Accounts opened, by the hooks and by the scan.
    pub serials: [u64; 2],
    /// Decides which runs are counted.
    pub budget: Budget,
    /// Work and losses.
    pub statistics: Statistics,
    /// The owners of processes that ran here lately.
    pub memos: [Memo; MEMOS_PER_CPU],
    /// Each counter at its last read.
    pub baselines: [Baseline; MAX_COUNTERS],
}

/// What holds for one CPU's counters, with a bit for each.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Wiring {
    /// Those whose event cannot happen on this kind of core.
    pub foreign: u64,
    /// Those that run whenever the one before them does. Their times, which are half the cost of a read, are not read.
    pub untimed: u64,
}

/// One owner's stretch on a CPU, between two points at which the counters may be read.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Run {
    /// Whom the counters are advancing for.
    pub owner: Owner,
    /// The owner's time so far.
    pub cpu_ns: u64,
    /// The owner's switches so far.
    pub switches: u64,
    /// What the read at the start of the run took.
    pub reading_ns: u64,
    /// One run in this many is counted.
    pub weight: u32,
    /// Not zero if this one is.
    pub counted: u32,
}

/// A process's owner, as a CPU last found it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Memo {
    /// The key of the process.
    pub key: u64,
    /// The edition of its record at the time.
    pub edition: u64,
    /// Whom to charge.
    pub owner: Owner,
}

/// A counter as the kernel reports it. All zero if it could not be read.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Baseline {
    /// Events.
    pub events: u64,
    /// Time for which it was enabled.
    pub enabled: u64,
    /// Time for which it was on the PMU.
    pub running: u64,
}

/// A CPU's cumulative work and losses.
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
    /// Reports that found the ring full.
    pub lost_reports: u64,
    /// Entries that found a map full.
    pub overflows: u64,
    /// Reads that found a counter dead, as it is after its CPU was offline.
    pub dead_reads: u64,
}

/// The arguments of the `flush` program.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Flush {
    /// The CPU to flush. The program runs there, unless it is offline.
    pub cpu: u64,
    /// The ledger that takes the CPU's lines from now on.
    pub side: u64,
    /// Not zero if the counters may be read from now on.
    pub lit: u64,
    /// The CPU's [`Cpu::wiring`] from now on.
    pub wiring: Wiring,
}

impl Flush {
    /// What the program returns when it interrupted a hook and must be run again.
    pub const BUSY: u32 = 1;
}

impl Run {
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
