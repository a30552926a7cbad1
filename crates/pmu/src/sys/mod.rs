//! The system calls and shared pages behind perf events. All of the crate's `unsafe` is here.

mod cache;
mod clock;
mod event_fd;
mod fork;
mod held;
mod mapping;
mod ring;
mod signals;
mod user_read;

pub use cache::evict_from_caches;
pub use clock::Clock;
pub use event_fd::{Attr, EventFd, RawCount, Subject};
pub use held::Held;
pub use perf_event_open_sys::bindings as abi;
pub use ring::Ring;
pub use signals::block_signals;
pub use user_read::UserPage;
