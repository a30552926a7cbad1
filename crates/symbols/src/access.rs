//! What an instruction does to memory.

use serde::Serialize;

/// What an instruction does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// It reads.
    Load,
    /// It writes.
    Store,
    /// It reads and writes, as an atomic operation or an increment does.
    Update,
}

impl Direction {
    /// Whether it reads.
    pub fn loads(self) -> bool {
        self != Self::Store
    }

    /// Whether it writes.
    pub fn stores(self) -> bool {
        self != Self::Load
    }
}

/// The memory access that an interrupted thread had just made, or was about to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// The address of the instruction.
    pub pc: u64,
    /// The virtual address of the data.
    pub address: u64,
    /// A load that is stored back, as in `x += 1`, is an update.
    pub direction: Direction,
    /// In bytes.
    pub width: u16,
    /// Whether it was the last instruction before the interrupt, and so what the thread had waited for. Otherwise it is
    /// only the nearest access.
    pub executed: bool,
    /// Whether it is to a local variable.
    pub on_stack: bool,
}

/// Why an interrupted thread's state gave no [`Access`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoAccess {
    /// Its code cannot be read or decoded.
    Unreadable,
    /// No access is near.
    NotMemory,
    /// It had just made an access whose address is in no register, as after `mov rax, [rax]`.
    AddressLost {
        /// The address of that instruction.
        pc: u64,
    },
}
