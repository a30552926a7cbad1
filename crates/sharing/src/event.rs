//! What the sources tell the analysis, and the queue that puts it in order of time.

use std::path::PathBuf;

use crate::code::State;
use crate::sample::{Access, Sample, Thread};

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
        state: Box<State>,
    },
    /// A sample that tells of no access.
    Blank,
    SwitchIn {
        thread: Thread,
        cpu: u32,
    },
    Map {
        pid: u32,
        mapping: Box<Mapping>,
    },
    Name {
        thread: Thread,
        name: Box<str>,
        exec: bool,
    },
    Fork {
        parent: Thread,
        child: Thread,
    },
    Exit(Thread),
}

/// A range of a process's addresses, and what is behind it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub executable: bool,
    pub shared: bool,
    pub file: FileIdentity,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FileIdentity {
    /// As the process saw it, which may be inside a container.
    pub path: PathBuf,
    pub device: (u32, u32),
    pub inode: Option<u64>,
    pub build_id: Option<Vec<u8>>,
}

/// The most events held back. It takes a recording without rounds, or a very large machine, to come near.
const MAX_QUEUED: usize = 4 << 20;

/// Merges the CPUs' buffers, each of which is in order only by itself.
#[derive(Default)]
pub(crate) struct Queue {
    events: Vec<(u64, Event)>,
    newest: u64,
    newest_of_last_round: u64,
}

impl Queue {
    pub fn push(&mut self, time: u64, event: Event) {
        self.newest = self.newest.max(time);
        self.events.push((time, event));
    }

    pub fn is_full(&self) -> bool {
        self.events.len() >= MAX_QUEUED
    }

    /// After every buffer has been read once more, nothing can precede what the round before saw.
    pub fn finish_round(&mut self) -> impl Iterator<Item = (u64, Event)> {
        let settled = std::mem::replace(&mut self.newest_of_last_round, self.newest);
        self.oldest(move |events| events.partition_point(|(time, _)| *time <= settled))
    }

    pub fn older_half(&mut self) -> impl Iterator<Item = (u64, Event)> {
        self.oldest(|events| events.len() / 2)
    }

    pub fn all(&mut self) -> impl Iterator<Item = (u64, Event)> {
        self.oldest(<[_]>::len)
    }

    fn oldest(
        &mut self,
        count: impl FnOnce(&[(u64, Event)]) -> usize,
    ) -> impl Iterator<Item = (u64, Event)> {
        // Stable, since records that perf makes up for running processes all have time 0.
        self.events.sort_by_key(|(time, _)| *time);
        self.events.drain(..count(&self.events))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_read_in_turn_come_out_in_order_and_promptly() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut queue, mut released, mut pushed) = (Queue::default(), Vec::new(), 0);
        let mut read_up_to = [1; 4];
        let mut now = 1;
        for _ in 0..200 {
            for from in &mut read_up_to {
                now += random.u64(1..100);
                for time in (*from..now).filter(|_| random.bool()) {
                    queue.push(time, Event::Blank);
                    pushed += 1;
                }
                *from = now;
            }
            released.extend(queue.finish_round().map(|(time, _)| time));
            assert!(queue.events.len() < 1500);
        }
        released.extend(queue.all().map(|(time, _)| time));
        assert!(released.is_sorted());
        assert_eq!(released.len(), pushed);
    }
}
