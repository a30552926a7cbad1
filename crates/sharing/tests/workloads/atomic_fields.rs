// FS: two atomic fields of one static.
mod harness;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

struct Queue {
    head: AtomicU64,
    tail: AtomicU64,
}

static QUEUE: harness::LineAligned<Queue> =
    harness::LineAligned(Queue { head: AtomicU64::new(0), tail: AtomicU64::new(0) });

extern "C" fn push() {
    loop {
        QUEUE.0.tail.fetch_add(1, Relaxed); // here
    }
}

extern "C" fn pop() {
    loop {
        QUEUE.0.head.fetch_add(1, Relaxed); // here
    }
}

fn main() {
    harness::run_threads(push, pop);
}
