//! The sample that every source yields: one thread's access to memory at one instant.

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

/// Where a load found its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Served {
    /// The cache or memory that answered.
    pub place: Place,
    /// Whether another core had modified the line (a HITM). Some CPUs never tell.
    pub modified: bool,
}

impl Served {
    pub(crate) fn clean(place: Place) -> Self {
        Self {
            place,
            modified: false,
        }
    }

    /// Whether the hardware saw the line move between cores.
    pub(crate) fn is_snoop(self) -> bool {
        self.modified || matches!(self.place, Place::PeerCache | Place::RemoteCache)
    }
}

/// A cache or a memory, nearest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// The core's first-level cache.
    L1,
    /// A miss that an earlier access had already started.
    FillBuffer,
    /// The core's second-level cache.
    L2,
    /// The last-level cache.
    Llc,
    /// The cache of another core on the same node.
    PeerCache,
    /// A cache on another node.
    RemoteCache,
    /// Memory on the same node.
    LocalMemory,
    /// Memory on another node.
    RemoteMemory,
    /// A device, or uncached memory.
    Uncached,
}
