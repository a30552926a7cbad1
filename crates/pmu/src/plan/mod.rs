//! Which counters to open for a request, and how to group them.

use std::collections::BTreeMap;

use crate::measure::{Kind, Level};

/// What to count besides the built-in measures.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// Further events, by name.
    pub events: Vec<String>,
    /// Events that replace the catalogue's choice for a cache level.
    pub cache_events: BTreeMap<(Level, Kind), String>,
    /// Whether hardware events also count while the kernel runs.
    pub include_kernel: bool,
}
