// nothing: each thread's mutex has a line of its own.
mod harness;

use std::sync::Mutex;

use harness::LineAligned;

static SHARDS: [LineAligned<Mutex<u64>>; 2] = [LineAligned(Mutex::new(0)), LineAligned(Mutex::new(0))];

extern "C" fn count<const SHARD: usize>() {
    loop {
        *SHARDS[SHARD].0.lock().unwrap() += 1;
    }
}

fn main() {
    harness::run_threads(count::<0>, count::<1>);
}
