// FS: each thread has a mutex of its own, and the two share a line.
mod harness;

use std::sync::Mutex;

static SHARDS: harness::LineAligned<[Mutex<u64>; 2]> = harness::LineAligned([Mutex::new(0), Mutex::new(0)]);

extern "C" fn count<const SHARD: usize>() {
    loop {
        *SHARDS.0[SHARD].lock().unwrap() += 1; // here
    }
}

fn main() {
    harness::run_threads(count::<0>, count::<1>);
}
