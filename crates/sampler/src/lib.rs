//! Follows processes with eBPF and yields snapshots of their cache counters.

mod container;
mod error;
pub mod run;
mod select;
mod settings;
mod snapshot;

pub use container::{Pod, PodDirectory};
pub use error::Error;
pub use select::{PodSelector, Rule, RuleError, Survey, SurveyedProcess, Template, survey};
pub use settings::Settings;
pub use snapshot::{Column, Container, ContainerRow, Health, ProcessRow, Snapshot, TargetRow, Totals};
