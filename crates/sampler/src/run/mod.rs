//! Sources, sinks and the runner that joins them.

mod printable;

pub use printable::printable;
