//! What every analysis of samples needs first: perf's records, live or from a `perf.data` file, in order of time and in
//! the terms of [`cpucache_symbols`].

#![forbid(unsafe_code)]

mod convert;
mod file;
mod queue;
mod timer;

pub use convert::{change, thread, thread_state};
pub use file::{Error, Item, read};
pub use queue::Queue;
pub use timer::timer;
