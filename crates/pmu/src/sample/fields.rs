//! The choice of what each sample holds.

use std::ops::{BitOr, BitOrAssign};

use crate::sys::abi;

/// What each sample holds: the kernel's `sample_type`. Combine fields with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fields(pub u64);

macro_rules! fields {
    ($($(#[$doc:meta])* $name:ident = $bit:ident,)+) => {
        impl Fields {
            $($(#[$doc])* pub const $name: Self = Self(abi::$bit as u64);)+
            /// Every field that the parser knows.
            pub(super) const KNOWN: Self = Self($(abi::$bit as u64)|+);
        }
    };
}

fields! {
    /// The instruction pointer.
    IP = PERF_SAMPLE_IP,
    /// The process and thread ids.
    THREAD = PERF_SAMPLE_TID,
    /// The time, in nanoseconds.
    TIME = PERF_SAMPLE_TIME,
    /// The data address.
    ADDRESS = PERF_SAMPLE_ADDR,
    /// The counter's values.
    COUNTS = PERF_SAMPLE_READ,
    /// The return addresses on the stack, by frame pointers.
    CALL_CHAIN = PERF_SAMPLE_CALLCHAIN,
    /// The event's id.
    ID = PERF_SAMPLE_ID,
    /// The CPU.
    CPU = PERF_SAMPLE_CPU,
    /// How many events the sample stands for.
    PERIOD = PERF_SAMPLE_PERIOD,
    /// The id of an inherited copy of the event.
    STREAM_ID = PERF_SAMPLE_STREAM_ID,
    /// Bytes whose meaning is the PMU's own.
    RAW = PERF_SAMPLE_RAW,
    /// The last branches taken. Needs LBR, BRS or BRBE.
    BRANCHES = PERF_SAMPLE_BRANCH_STACK,
    /// The registers of user space.
    USER_REGISTERS = PERF_SAMPLE_REGS_USER,
    /// A copy of the top of the user stack.
    USER_STACK = PERF_SAMPLE_STACK_USER,
    /// The access's latency.
    WEIGHT = PERF_SAMPLE_WEIGHT,
    /// Where the data was found.
    DATA_SOURCE = PERF_SAMPLE_DATA_SRC,
    /// The event's id, at a place that does not depend on the other fields.
    IDENTIFIER = PERF_SAMPLE_IDENTIFIER,
    /// Why a memory transaction aborted.
    TRANSACTION = PERF_SAMPLE_TRANSACTION,
    /// The registers at the event, in user space or the kernel.
    EVENT_REGISTERS = PERF_SAMPLE_REGS_INTR,
    /// The data's physical address. Needs CAP_PERFMON.
    PHYSICAL_ADDRESS = PERF_SAMPLE_PHYS_ADDR,
    /// A copy of recent AUX data.
    AUX = PERF_SAMPLE_AUX,
    /// The cgroup's id.
    CGROUP = PERF_SAMPLE_CGROUP,
    /// The size of the data's page.
    DATA_PAGE_SIZE = PERF_SAMPLE_DATA_PAGE_SIZE,
    /// The size of the instruction's page.
    CODE_PAGE_SIZE = PERF_SAMPLE_CODE_PAGE_SIZE,
    /// The access's and the instruction's latency, in place of [`Fields::WEIGHT`]. From Linux 5.12.
    WEIGHT_STRUCT = PERF_SAMPLE_WEIGHT_STRUCT,
}

impl Fields {
    /// Those that records other than samples can have too.
    pub(super) const ORIGIN: Self = Self(
        Self::THREAD.0
            | Self::TIME.0
            | Self::ID.0
            | Self::STREAM_ID.0
            | Self::CPU.0
            | Self::IDENTIFIER.0,
    );

    /// Whether all of `other` is among these.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// How many of `other` are among these.
    pub(super) fn count_of(self, other: Self) -> usize {
        (self.0 & other.0).count_ones() as usize
    }
}

impl BitOr for Fields {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Fields {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}
