//! counting.
