//! stat.
