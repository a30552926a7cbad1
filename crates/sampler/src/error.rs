//! Why a sampler cannot start or collect.

use crate::RuleError;

/// Why a sampler cannot start or collect.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A rule cannot be used.
    #[error(transparent)]
    Rule(#[from] RuleError),
    /// `/proc` cannot be read.
    #[error("cannot list the processes in /proc")]
    Proc(#[source] procfs::ProcError),
}
