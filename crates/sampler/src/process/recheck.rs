//! What no tracepoint reports: a process that rewrites its title or gives up root, as servers do just after a fork.

use std::collections::VecDeque;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use cpucache_ebpf::Owner;

/// How long after a fork or exec, and then after each look, a process is looked at again.
const DELAYS: [Duration; 3] = [
    Duration::from_millis(40),
    Duration::from_secs(1),
    Duration::from_secs(4),
];

/// The processes to look at again, each with the account that it had, in one queue for each delay.
#[derive(Default)]
pub struct Rechecks([VecDeque<(Instant, u32, Owner)>; DELAYS.len()]);

impl Rechecks {
    pub fn add(&mut self, pid: u32, account: Owner, now: Instant) {
        self.0[0].push_back((now, pid, account));
    }

    /// The pids that are due, of those for which `is_current` still holds.
    pub fn take_due(&mut self, now: Instant, is_current: impl Fn(u32, Owner) -> bool) -> Vec<u32> {
        let mut due = Vec::new();
        for (stage, delay) in DELAYS.into_iter().enumerate() {
            while let Some((_, pid, account)) =
                self.0[stage].pop_front_if(|(since, ..)| now - *since >= delay)
            {
                if is_current(pid, account) {
                    due.push(pid);
                    self.0
                        .get_mut(stage + 1)
                        .into_iter()
                        .for_each(|next| next.push_back((now, pid, account)));
                }
            }
        }
        due
    }
}

pub fn comm(pid: u32) -> Option<Vec<u8>> {
    let mut comm = fs::read(format!("/proc/{pid}/comm")).ok()?;
    comm.pop();
    Some(comm)
}

pub fn uid(pid: u32) -> Option<u32> {
    Some(fs::metadata(format!("/proc/{pid}")).ok()?.uid())
}
