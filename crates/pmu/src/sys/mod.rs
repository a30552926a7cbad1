//! The system calls and shared pages behind perf events. All of the crate's `unsafe` is here.

mod clock;
mod event_fd;
mod fork;
mod held;
mod mapping;
mod ring;
mod user_read;

pub use clock::Clock;
pub use event_fd::{Attr, EventFd, RawCount, Subject};
pub use held::Held;
pub use perf_event_open_sys::bindings as abi;
pub use ring::Ring;
pub use user_read::UserPage;
