//! The sample that every source yields: one thread's access to memory at one instant.

use std::fmt;

pub use cpucache_pmu::sample::{Place, Served};
pub(crate) use cpucache_symbols::{Direction, Thread};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sample {
    pub thread: Thread,
    pub cpu: Option<u32>,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Access {
    /// The address of the instruction.
    pub pc: u64,
    /// The virtual address of the data.
    pub address: u64,
    pub direction: Direction,
    /// In bytes. Only the instruction knows it.
    pub width: Option<u16>,
    pub served: Option<Served>,
}

/// Counts of samples.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Samples {
    /// All that were read.
    pub taken: u64,
    /// Those that gave a memory access.
    pub with_address: u64,
    /// Those taken while another thread ran on another CPU.
    pub parallel: u64,
    /// Timer samples in code that could not be read.
    pub unreadable: u64,
    /// Timer samples just after an access whose address could not be worked out.
    pub address_lost: u64,
    /// Those that the kernel dropped because a buffer was full.
    pub lost: u64,
}

/// What took the samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// Intel's precise event-based sampling.
    Pebs,
    /// AMD's instruction-based sampling.
    Ibs,
    /// Arm's statistical profiling extension.
    Spe,
    /// Memory samples in a recording from some other CPU.
    Hardware,
    /// A timer, and decoding of the instructions that it interrupts.
    Timer,
}

impl Source {
    pub(crate) fn evidence(self) -> &'static str {
        match self {
            Self::Timer => {
                "It has no snoop evidence: it shows who touches a line, not where loads were served."
            }
            _ => "The hardware tells where each load was served.",
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Pebs => "Intel PEBS",
            Self::Ibs => "AMD IBS",
            Self::Spe => "Arm SPE",
            Self::Hardware => "hardware memory samples",
            Self::Timer => "timer",
        })
    }
}
