//! Generated and real recordings, through the crate's public interface.

mod findings;
mod formats;
mod real;
mod skip;
mod writer;
