//! Which CPU this is, what it can count, and counting and sampling with Linux perf events.
//!
//! | to | see |
//! |---|---|
//! | count events in a region of code, threads, a process or CPUs | [`count`] |
//! | derive ratios and rates, or print the cache hierarchy | [`metric`] |
//! | record samples, and map their addresses to fields | [`sample`] |
//! | learn what an event's name means here | [`event`], [`machine`], [`plan`] |
//!
//! It needs no root for the caller's own threads and processes, and no async runtime.

#![deny(unsafe_code)]

pub mod count;
mod error;
pub mod event;
mod event_group;
pub mod machine;
mod measure;
pub mod metric;
pub mod plan;
mod processes;
pub mod sample;
mod scope;
#[cfg(test)]
#[path = "../tests/support/skip.rs"]
mod skip;
#[allow(unsafe_code)]
mod sys;

pub use error::Error;
pub use measure::{BuiltIn, Kind, Level, Measure, Reason, Unavailable};
pub use processes::descendants;
pub use scope::{Scope, raise_descriptor_limit};
pub use sys::{Held, RawCount};
