//! Work whose counts are known.

pub mod skip;

use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use memmap2::{Advice, MmapMut};
use rustix::param::page_size;

/// Memory of which each page faults once.
pub struct FreshPages(MmapMut);

impl FreshPages {
    pub fn new(count: usize) -> Self {
        let memory = MmapMut::map_anon(count * page_size()).unwrap();
        // A kernel without huge pages refuses the advice, and does not need it.
        let _ = memory.advise(Advice::NoHugePage);
        // Another test's fork would make the pages read-only, and one could then fault twice.
        memory.advise(Advice::DontFork).unwrap();
        Self(memory)
    }

    pub fn touch(&mut self) {
        self.0
            .chunks_mut(page_size())
            .for_each(|page| *std::hint::black_box(&mut page[0]) = 1);
    }

    #[allow(dead_code, reason = "not every test binary needs it")]
    pub fn addresses(&self) -> Vec<u64> {
        self.0
            .chunks(page_size())
            .map(|page| page.as_ptr() as u64)
            .collect()
    }
}

/// A thread that waits to do some work.
pub struct Worker {
    pub tid: u32,
    go: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl Worker {
    pub fn waiting(work: impl FnOnce() + Send + 'static) -> Self {
        let ((go, wait), (tell, told)) = (mpsc::channel(), mpsc::channel());
        let thread = thread::spawn(move || {
            tell.send(this_thread()).unwrap();
            wait.recv().unwrap();
            work();
        });
        Self {
            tid: told.recv().unwrap(),
            go,
            thread,
        }
    }

    pub fn run(self) {
        self.go.send(()).unwrap();
        self.thread.join().unwrap();
    }
}

pub fn this_thread() -> u32 {
    rustix::thread::gettid().as_raw_pid() as u32
}
