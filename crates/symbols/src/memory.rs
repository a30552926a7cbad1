//! Reads a running process's memory: code that is in no file, and pointers that a sample did not copy.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use foldhash::HashMap;

/// Samples come in batches. A word is read once for a batch.
const REREAD_AFTER: Duration = Duration::from_millis(10);
const MAX_WORDS: usize = 4096;

pub(crate) struct ProcessMemory {
    pid: u32,
    file: OnceCell<Option<File>>,
    words: RefCell<HashMap<u64, Reading>>,
}

struct Reading {
    value: Option<u64>,
    time: Instant,
    /// Whether the reading before gave the same value.
    is_stable: bool,
}

impl ProcessMemory {
    pub fn new(pid: u32) -> Self {
        Self {
            pid,
            file: OnceCell::new(),
            words: RefCell::default(),
        }
    }

    /// Fewer bytes at the end of a mapping. None if the process has gone, or this one may not trace it.
    pub fn read(&self, address: u64, length: u64) -> Vec<u8> {
        let open = || File::open(format!("/proc/{}/mem", self.pid)).ok();
        match self.file.get_or_init(open) {
            Some(file) => read_at(file, address, length),
            None => Vec::new(),
        }
    }

    /// A word that two readings in a row agree on. A sample is some milliseconds old when it is analysed, so only a word
    /// that does not change tells what the thread saw.
    pub fn stable_word(&self, address: u64) -> Option<u64> {
        let mut words = self.words.borrow_mut();
        let earlier = words.get(&address);
        if earlier.is_none_or(|earlier| earlier.time.elapsed() >= REREAD_AFTER) {
            let value = self
                .read(address, 8)
                .try_into()
                .ok()
                .map(u64::from_le_bytes);
            let reading = Reading {
                value,
                time: Instant::now(),
                is_stable: earlier.is_some_and(|earlier| earlier.value == value),
            };
            if words.len() >= MAX_WORDS {
                words.clear();
            }
            words.insert(address, reading);
        }
        let reading = &words[&address];
        reading.value.filter(|_| reading.is_stable)
    }
}

/// Fewer bytes at the file's end, and none on an error.
pub(crate) fn read_at(file: &File, offset: u64, length: u64) -> Vec<u8> {
    let mut bytes = vec![0; length as usize];
    let read = file.read_at(&mut bytes, offset).unwrap_or(0);
    bytes.truncate(read);
    bytes
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};

    use super::*;

    #[test]
    fn a_word_is_trusted_only_while_it_keeps_its_value() {
        static WORD: AtomicU64 = AtomicU64::new(0);
        let memory = ProcessMemory::new(std::process::id());
        let seen = [7, 7, 8, 8].map(|value| {
            WORD.store(value, Ordering::SeqCst);
            std::thread::sleep(2 * REREAD_AFTER);
            memory.stable_word(WORD.as_ptr() as u64)
        });
        assert_eq!(seen, [None, Some(7), None, Some(8)]);
    }
}
