//! Which CPU this is, what it can count, and counting and sampling with Linux perf events.

#![deny(unsafe_code)]

pub mod count;
pub mod event;
pub mod machine;
mod measure;
pub mod metric;
pub mod plan;
pub mod sample;
#[allow(unsafe_code)]
mod sys;

pub use measure::{Kind, Level, Measure, Reason, Unavailable};
pub use sys::{Held, RawCount};
