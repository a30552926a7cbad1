//! What an analysis found. It prints as text, serialises as JSON, and each finding has a one-line form.

mod build;
mod compact;
mod findings;
mod fix;
mod inconclusive;
mod locate;
mod risks;
mod text;

use std::fmt;
use std::ops::Range;

pub use cpucache_symbols::Variable;
use serde::{Serialize, Serializer};

pub use self::inconclusive::{Cause, Inconclusive};
pub use crate::conflict::Verdict;
pub use crate::sample::Samples;
use crate::sample::{Direction, Served, Source};

/// The outcome of sampling, or of reading a recording. `Display` gives the full text.
#[derive(Debug, Serialize)]
pub struct Report {
    /// Where the samples came from.
    pub source: Source,
    /// The size of a cache line, in bytes.
    pub line_size: u16,
    /// From the first sample to the last.
    pub seconds: f64,
    /// How many samples there were.
    pub samples: Samples,
    /// Where loads were served, nearest first. Empty if the source does not know.
    pub loads: Vec<Loads>,
    /// The contended lines, worst first.
    pub findings: Vec<Finding>,
    /// The lines that threads write different bytes of, without having been seen to contend. The most sampled first.
    pub layout_risks: Vec<LayoutRisk>,
    /// Present if there is no finding of false sharing, and the run could not have made one.
    pub inconclusive: Option<Inconclusive>,
    /// What may have kept sharing from being found or named, a sentence each.
    pub warnings: Vec<String>,
}

impl Report {
    /// Whether any finding is false sharing. If none is, see [`inconclusive`](Self::inconclusive).
    pub fn has_false_sharing(&self) -> bool {
        self.findings
            .iter()
            .any(|finding| finding.verdict == Verdict::FalseSharing)
    }
}

/// The loads that one place served.
#[derive(Debug, Serialize)]
pub struct Loads {
    /// The place.
    #[serde(flatten)]
    pub served: Served,
    /// How many were sampled.
    pub samples: u64,
    /// The instructions with most of them.
    pub top: Vec<LoadLocation>,
}

/// One instruction's part in [`Loads`].
#[derive(Debug, Serialize)]
pub struct LoadLocation {
    /// How many of the loads it made.
    pub samples: u64,
    /// Where it is.
    pub location: Location,
}

/// Two lines of code that contend for a cache line, or for several, as over an array of records.
///
/// Its counts are summed over those cache lines, from the windows in which threads conflicted on them. Its address, sides
/// and threads are those of the one with the highest score.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// False or true sharing.
    pub verdict: Verdict,
    /// Its place among the findings with that verdict, from 1.
    pub rank: usize,
    /// The line's virtual address, in the first process that was seen to use it.
    pub cache_line: Address,
    /// How many cache lines it covers.
    pub cache_lines: usize,
    /// The sum over windows of the strongest pair's smaller count.
    pub score: u64,
    /// How many windows had such a conflict.
    pub windows: u64,
    /// The samples on its lines.
    pub samples: u64,
    /// Those as a fraction of all samples.
    pub share: f64,
    /// Those that the hardware saw come from another core. Absent if the source cannot tell.
    pub snoops: Option<u64>,
    /// The strongest pair: the store first, or if both store, the lower offset.
    pub sides: [Side; 2],
    /// Who touched which bytes, the most sampled first.
    pub threads: Vec<ThreadUse>,
    /// What to try.
    pub fix: String,
}

/// Two lines of code by which different threads write different bytes of a cache line, at different times.
#[derive(Debug, Serialize)]
pub struct LayoutRisk {
    /// The virtual address of the most sampled such line.
    pub cache_line: Address,
    /// How many there are.
    pub cache_lines: usize,
    /// The sampled stores to them.
    pub samples: u64,
    /// Those as a fraction of all samples.
    pub share: f64,
    /// The stores that were sampled while any other thread ran, of the side that has fewer.
    pub parallel_samples: u64,
    /// The lower offset first.
    pub sides: [Side; 2],
    /// What to try.
    pub fix: String,
}

/// One instruction's part in a [`Finding`] or a [`LayoutRisk`].
#[derive(Debug, Serialize)]
pub struct Side {
    /// Whether it reads, writes or both.
    pub direction: Direction,
    /// Of its first byte in the line.
    pub offset: u16,
    /// Its bytes in this line. Absent if the instruction could not be read.
    pub width: Option<u16>,
    /// How often it was sampled at those bytes, in any thread.
    pub samples: u64,
    /// What it accesses, if that is a global.
    pub variable: Option<Variable>,
    /// Where it is.
    pub location: Location,
}

/// The source line that is answerable for an instruction.
#[derive(Clone, Debug, Serialize)]
pub struct Location {
    /// The innermost line of the user's own code, or failing that the instruction's.
    #[serde(flatten)]
    pub frame: Frame,
    /// The library functions, inlined or called, between the instruction and that line. Innermost first.
    pub through: Vec<Frame>,
    /// Whether no line of the user's own was found.
    pub is_system: bool,
}

/// A line of a function. What the program's symbols do not tell is absent.
#[derive(Clone, Debug, Serialize)]
pub struct Frame {
    /// The instruction's virtual address. In a caller, that of the call's last byte.
    pub address: Address,
    /// Demangled.
    pub function: Option<String>,
    /// The path of the program or library, as its process saw it.
    pub module: Option<String>,
    /// The source file's path, as the compiler saw it.
    pub file: Option<String>,
    /// From 1.
    pub line: Option<u32>,
}

/// The bytes of a line that one thread touched.
#[derive(Debug, Serialize)]
pub struct ThreadUse {
    /// Its process.
    pub pid: u32,
    /// Its id.
    pub tid: u32,
    /// Its name, or else its process's.
    pub name: Option<String>,
    /// Its samples on the line.
    pub samples: u64,
    /// Offsets that it loaded.
    pub read: Vec<Range<u16>>,
    /// Offsets that it stored to or updated.
    pub written: Vec<Range<u16>>,
}

/// A virtual address. It is a hexadecimal string in JSON, whose readers round large numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub u64);

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:#x}", self.0)
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Frame {
    fn module_name(&self) -> Option<&str> {
        self.module
            .as_deref()
            .and_then(|path| path.rsplit('/').next())
    }
}

/// Names come from the sampled programs, and must not move the cursor or start a line.
fn plain(name: &str) -> String {
    name.replace(cpucache_text::steers_terminal, " ")
}
