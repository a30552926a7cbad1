//! What the sources tell the analysis.

use cpucache_symbols::{Change, Thread, ThreadState};

use crate::sample::{Access, Sample};

#[derive(Debug)]
pub(crate) enum Event {
    /// From hardware that knows the address and the thread.
    Sample(Sample),
    /// From Arm SPE, whose records name a thread only on some kernels.
    Unattributed {
        cpu: Option<u32>,
        tid: Option<u32>,
        access: Access,
    },
    /// From the timer: the access has yet to be worked out.
    Interrupt {
        thread: Thread,
        cpu: Option<u32>,
        state: Box<ThreadState>,
    },
    /// A sample that tells of no access.
    Blank,
    SwitchIn {
        thread: Thread,
        cpu: u32,
    },
    Process(Change),
}
