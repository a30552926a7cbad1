//! Which CPU this is, what it can count, and counting and sampling with Linux perf events.

#![deny(unsafe_code)]

pub mod count;
mod error;
pub mod event;
pub mod machine;
mod measure;
pub mod metric;
pub mod plan;
pub mod sample;
mod scope;
#[allow(unsafe_code)]
mod sys;
pub mod table;

pub use error::Error;
pub use measure::{Kind, Level, Measure, Reason, Unavailable};
pub use scope::Scope;
pub use sys::{Held, RawCount};
