//! A process that renames itself too often goes unreported for a second. Its last name is then read from `/proc`.

use std::fs;
use std::time::{Duration, Instant};

use super::Tracker;

/// A little over the kernel side's second, which is 2^30 ns.
const UNREPORTED_FOR: Duration = Duration::from_millis(1100);

pub struct UnreportedRenames {
    pub since: Instant,
    pub pid: u32,
    pub start: u64,
}

impl Tracker {
    pub(super) fn read_unreported_names(&mut self, now: Instant) {
        while let Some(UnreportedRenames { pid, start, .. }) = self
            .renames
            .pop_front_if(|it| now - it.since >= UNREPORTED_FOR)
        {
            if let Some(process) = self.processes.get_mut(&pid).filter(|it| it.start == start)
                && let Ok(comm) = read_comm(pid)
            {
                process.origin.identity.set_comm(&comm);
                self.assign(pid, now);
            }
        }
    }
}

/// Unlike a command line, a name can be read without any lock that the process can hold.
pub fn read_comm(pid: u32) -> std::io::Result<Vec<u8>> {
    let mut comm = fs::read(format!("/proc/{pid}/comm"))?;
    comm.pop();
    Ok(comm)
}
