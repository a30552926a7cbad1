//! When each thread was sampled in the current window, whatever it was doing.

use cpucache_symbols::Thread;

/// While two threads run at once, each of one's samples is at most half a period from one of the other's.
const PARALLEL_NANOSECONDS: u64 = 550_000;

/// A thread on a CPU at an instant.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    pub time: u64,
    pub thread: Thread,
    /// Absent in a recording that does not say. Each thread is then taken to have a CPU of its own.
    pub cpu: Option<u32>,
}

impl Moment {
    pub fn same_cpu(&self, other: &Self) -> bool {
        match self.cpu.zip(other.cpu) {
            Some((one, other)) => one == other,
            None => self.thread == other.thread,
        }
    }

    fn is_parallel_to(&self, other: &Self) -> bool {
        self.thread != other.thread
            && !self.same_cpu(other)
            && self.time.abs_diff(other.time) <= PARALLEL_NANOSECONDS
    }
}

/// How far the sampled threads ran side by side.
#[derive(Default)]
pub(crate) struct Concurrency {
    /// The samples taken while another thread ran on another CPU.
    pub parallel_samples: u64,
    pub saw_two_threads: bool,
    pub saw_two_cpus: bool,
}

#[derive(Default)]
pub(super) struct Timeline {
    pub concurrency: Concurrency,
    /// In order of time, each with whether it ran beside its neighbour in this list.
    moments: Vec<(Moment, bool)>,
    previous: Option<Moment>,
    /// Made only for a window that has a conflict.
    by_thread: Vec<(Thread, u64)>,
}

impl Timeline {
    /// Returns its place in the window.
    pub fn add(&mut self, moment: Moment) -> usize {
        let previous = self.previous.replace(moment).unwrap_or(moment);
        self.concurrency.saw_two_threads |= previous.thread != moment.thread;
        self.concurrency.saw_two_cpus |= !previous.same_cpu(&moment);
        let is_parallel = previous.is_parallel_to(&moment);
        if let Some((_, previous_is_parallel)) = self.moments.last_mut() {
            *previous_is_parallel |= is_parallel;
        }
        self.moments.push((moment, is_parallel));
        self.moments.len() - 1
    }

    pub fn is_parallel(&self, place: usize) -> bool {
        self.moments[place].1
    }

    /// In order.
    pub fn times_of(&mut self, thread: Thread) -> Vec<u64> {
        if self.by_thread.is_empty() {
            self.by_thread
                .extend(self.moments.iter().map(|(it, _)| (it.thread, it.time)));
            self.by_thread.sort_unstable();
        }
        let first = self.by_thread.partition_point(|(other, _)| *other < thread);
        let own = self.by_thread[first..]
            .iter()
            .take_while(|(other, _)| *other == thread);
        own.map(|(_, time)| *time).collect()
    }

    pub fn finish_window(&mut self) {
        let parallel = self
            .moments
            .drain(..)
            .filter(|(_, is_parallel)| *is_parallel);
        self.concurrency.parallel_samples += parallel.count() as u64;
        self.by_thread.clear();
    }
}
