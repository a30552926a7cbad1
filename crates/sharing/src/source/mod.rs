//! Where samples come from: the running kernel or a recording, through hardware or a timer.

mod collector;
mod data_source;
mod file;
mod live;
mod spe;

use std::fmt;

pub use file::{RecordingError, read_recording};
pub use live::{Choice, Session, best_source};
use serde::Serialize;

/// What took the samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// Intel's precise event-based sampling.
    Pebs,
    /// AMD's instruction-based sampling.
    Ibs,
    /// Arm's statistical profiling extension.
    Spe,
    /// Memory samples in a recording from some other CPU.
    Hardware,
    /// A timer, and decoding of the instructions that it interrupts.
    Timer,
}

impl Source {
    pub(crate) fn evidence(self) -> &'static str {
        match self {
            Self::Timer => {
                "It has no snoop evidence: it shows who touches a line, not where loads were served."
            }
            _ => "The hardware tells where each load was served.",
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Pebs => "Intel PEBS",
            Self::Ibs => "AMD IBS",
            Self::Spe => "Arm SPE",
            Self::Hardware => "hardware memory samples",
            Self::Timer => "timer",
        })
    }
}
