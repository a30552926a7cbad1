//! Follows processes with eBPF and yields snapshots of their cache counters.

mod snapshot;

pub use snapshot::{Column, Container, ContainerRow, Health, ProcessRow, Snapshot, TargetRow, Totals};
