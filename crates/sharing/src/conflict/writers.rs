//! Finds the lines on which different threads write different bytes, however far apart in time.
//!
//! Such a layout becomes false sharing as soon as those threads run side by side.

use cpucache_symbols::{Global, Memory, Programs, Thread};
use foldhash::HashMap;

use super::bytes::Bytes;
use super::forget_weaker_half;
use super::pair::{Callers, Side, Site};

const MAX_LINES: usize = 4096;
/// Of each side. With fewer, the samples may have missed that one thread writes both.
const MIN_SAMPLES: u64 = 5;

/// Some bytes of a line, and the thread that wrote them last.
pub(crate) struct Writer {
    /// Its first sampled store.
    pub side: Side,
    pub callers: Callers,
    pub samples: u64,
    /// Those taken while another thread ran on another CPU.
    pub parallel_samples: u64,
    thread: Thread,
    bytes: Bytes,
}

pub(crate) struct WrittenLine {
    /// In the first process that was seen to write it.
    pub address: u64,
    pub global: Option<Global>,
    writers: [Option<Writer>; 2],
    /// Whether one thread has written both writers' bytes, as happens when a task moves between threads.
    is_mixed: bool,
}

impl WrittenLine {
    /// Its two writers, if there is enough evidence that they keep to their own bytes.
    pub fn separate_writers(&self) -> Option<[&Writer; 2]> {
        let [a, b] = self
            .writers
            .each_ref()
            .map(|it| it.as_ref().filter(|it| it.samples >= MIN_SAMPLES));
        Some([a?, b?]).filter(|_| !self.is_mixed)
    }

    fn find(&self, is_wanted: impl Fn(&Writer) -> bool) -> Option<usize> {
        self.writers
            .iter()
            .position(|writer| writer.as_ref().is_some_and(&is_wanted))
    }
}

#[derive(Default)]
pub(crate) struct Writers {
    pub lines: HashMap<Memory, WrittenLine>,
}

impl Writers {
    pub(super) fn add(
        &mut self,
        memory: Memory,
        store: &Site,
        is_parallel: bool,
        programs: &mut Programs,
    ) {
        if self.lines.len() >= MAX_LINES {
            forget_weaker_half(&mut self.lines, |line| {
                line.writers
                    .iter()
                    .flatten()
                    .map(|it| it.samples)
                    .sum::<u64>()
            });
        }
        let line = self.lines.entry(memory).or_insert(WrittenLine {
            address: store.line_address,
            global: None,
            writers: [None, None],
            is_mixed: false,
        });
        let (thread, bytes) = (store.moment.thread, Bytes::of(&store.side));
        let by_bytes = line.find(|writer| writer.bytes.overlaps(&bytes));
        let by_thread = line.find(|writer| writer.thread == thread);
        line.is_mixed |= by_bytes.zip(by_thread).is_some_and(|(a, b)| a != b);
        let vacant = line.writers.iter().position(Option::is_none);
        let Some(slot) = by_bytes.or(by_thread).or(vacant) else {
            return;
        };
        if Some(slot) == vacant && slot == 1 {
            line.global = store.global_line(programs);
        }
        let writer = line.writers[slot].get_or_insert(Writer {
            side: store.side,
            callers: store.callers,
            samples: 0,
            parallel_samples: 0,
            thread,
            bytes,
        });
        writer.thread = thread;
        writer.bytes.extend(&bytes);
        writer.samples += 1;
        writer.parallel_samples += u64::from(is_parallel);
    }
}
