//! Follows processes with eBPF and yields snapshots of their cache counters.

#![deny(unsafe_code)]

mod container;
mod counting;
mod engine;
mod error;
mod follow;
mod kernel;
pub mod run;
mod sampler;
mod select;
mod settings;
#[cfg(test)]
#[path = "../tests/support/skip.rs"]
mod skip;
mod snapshot;

pub use container::{Pod, PodDirectory};
pub use error::Error;
pub use sampler::Sampler;
pub use select::{
    PodSelector, Rule, RuleError, Selectors, Survey, SurveyedProcess, Template, check_selector,
    survey,
};
pub use settings::Settings;
pub use snapshot::{
    Column, Container, ContainerRow, Health, InterferenceRow, ProcessRow, Snapshot, TargetRow,
    Totals,
};
