//! The most memory that the subject's processes hold together.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use cpucache_pmu::Scope;
use procfs::FromRead;
use procfs::process::Status;

use crate::commands::measurement::ThreadList;

const INTERVAL: Duration = Duration::from_millis(100);

pub struct Processes {
    threads: Option<ThreadList>,
    /// The threads that lead no process, and so need no second look.
    followers: BTreeSet<u32>,
    last_read: Instant,
    pub peak_resident_bytes: Option<u64>,
}

impl Processes {
    pub fn of(scope: &Scope) -> Self {
        let mut processes = Self {
            threads: ThreadList::of(scope),
            followers: BTreeSet::new(),
            last_read: Instant::now(),
            peak_resident_bytes: None,
        };
        processes.read();
        // A command that waits before its exec is still a copy of this process.
        processes.peak_resident_bytes = None;
        processes
    }

    pub fn read_if_due(&mut self) {
        if self.last_read.elapsed() >= INTERVAL {
            self.read();
        }
    }

    fn read(&mut self) {
        self.last_read = Instant::now();
        let threads = self
            .threads
            .as_mut()
            .map(ThreadList::now)
            .unwrap_or_default();
        self.followers.retain(|tid| threads.contains(tid));
        let mut resident = None;
        for tid in &threads - &self.followers {
            let Ok(status) = Status::from_file(format!("/proc/{tid}/status")) else {
                continue;
            };
            if status.tgid.cast_unsigned() != tid {
                self.followers.insert(tid);
            } else if let Some(kibibytes) = status.vmrss {
                *resident.get_or_insert(0) += kibibytes << 10;
            }
        }
        self.peak_resident_bytes = self.peak_resident_bytes.max(resident);
    }
}
