//! Follows processes with eBPF and yields snapshots of their cache counters.

#![deny(unsafe_code)]

mod collections;
mod counting;
mod engine;
mod error;

mod interference;
mod kernel;
mod process;
pub mod run;
mod sampler;

mod settings;
#[cfg(test)]
#[path = "../tests/support/skip.rs"]
mod skip;
mod snapshot;

pub use counting::thread_pool_name;
pub use error::Error;
pub use kernel::raise_limits;
pub use process::{
    Pod, PodDirectory, PodSelector, Rule, RuleError, Selectors, Survey, SurveyedProcess, Template,
    check_selector, pid_namespace_warning, survey,
};
pub use sampler::{Membership, Reservation, Sampler};
pub use settings::Settings;
pub use snapshot::{
    Column, Container, ContainerRow, Health, InterferenceRow, ProcessRow, Snapshot, TargetRow,
    ThreadRow, Totals,
};
