//! Follows one process: a [`Source`] produces snapshots, [`Sink`]s emit them, and a [`Runner`] joins the two.
//!
//! ```
//! use std::time::Duration;
//! use cpucache_pmu::Measure;
//! use cpucache_sampler::run::{Failure, ProcessSnapshot, ProcessSource, Runner, TerminalSink};
//!
//! # if !rustix::process::geteuid().is_root() { return Ok(eprintln!("SKIPPED this example: needs root")); }
//! let mut source = ProcessSource::attach(std::process::id(), false, Default::default())?;
//! let mut faults = Vec::new();
//! Runner::every(Duration::from_millis(10))
//!     .during(Duration::from_millis(50))
//!     .sink(TerminalSink::new(std::io::stdout()))
//!     .sink(|snapshot: &ProcessSnapshot| Ok(faults.extend(snapshot.count(&Measure::PageFaults))))
//!     .run(&mut source)?;
//! assert!(!faults.is_empty() && faults.is_sorted());
//! # Ok::<(), Failure>(())
//! ```

mod csv;
mod json;
mod process;
mod row;
mod runner;
mod terminal;

use std::io::{self, Write};
use std::mem::replace;
use std::os::fd::BorrowedFd;
use std::time::{Duration, SystemTime};

use cpucache_pmu::Measure;
pub use json::JsonSink;
pub use process::{ProcessError, ProcessSource, watch_process};
pub use runner::{Ending, Runner};
pub use terminal::TerminalSink;

pub use self::csv::{CsvError, CsvSink};
use crate::{Column, Totals};

/// Any error of a source or a sink.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// One process's totals at one moment.
#[derive(Clone, Debug)]
pub struct ProcessSnapshot {
    /// When it was taken.
    pub taken: SystemTime,
    /// The time since the counts were zero.
    pub elapsed: Duration,
    /// The process.
    pub pid: u32,
    /// False once the process has exited, and the totals are final.
    pub alive: bool,
    /// What [`Totals::counts`] holds.
    pub columns: Vec<Column>,
    /// The counts.
    pub totals: Totals,
}

impl ProcessSnapshot {
    /// The count of a measure, if it was measured.
    pub fn count(&self, measure: &Measure) -> Option<u64> {
        *self.totals.counts.get(
            self.columns
                .iter()
                .position(|column| column.measure == *measure)?,
        )?
    }
}

/// Produces snapshots.
pub trait Source {
    /// The totals now.
    fn snapshot(&mut self) -> Result<ProcessSnapshot, Failure>;

    /// A descriptor that turns readable when the process exits, so that a runner need not wait out its interval.
    fn exit_notice(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

/// Emits snapshots. A closure is a sink too.
pub trait Sink {
    /// Takes the next snapshot.
    fn emit(&mut self, snapshot: &ProcessSnapshot) -> Result<(), Failure>;

    /// Writes out whatever is buffered. A runner calls this however its run ends.
    fn finish(&mut self) -> Result<(), Failure> {
        Ok(())
    }
}

impl<F: FnMut(&ProcessSnapshot) -> Result<(), Failure>> Sink for F {
    fn emit(&mut self, snapshot: &ProcessSnapshot) -> Result<(), Failure> {
        self(snapshot)
    }
}

/// A stream that a sink cannot write to.
#[derive(Debug, thiserror::Error)]
#[error("cannot write the output")]
struct OutputError(#[source] io::Error);

fn write_out(output: &mut impl Write, bytes: &[u8]) -> Result<(), Failure> {
    Ok(output
        .write_all(bytes)
        .and_then(|()| output.flush())
        .map_err(OutputError)?)
}

impl Totals {
    /// Moves these totals on to `later`, and returns the gain. A count is kept through a gap in its measurement, so
    /// that its return is no spike.
    pub fn advance_to(&mut self, later: &Self) -> Self {
        self.counts.resize(later.counts.len(), None);
        let advance = |(count, later): (&mut Option<u64>, &Option<u64>)| {
            later.map(|later| later.saturating_sub(count.replace(later).unwrap_or(0)))
        };
        Self {
            cpu_time: later
                .cpu_time
                .saturating_sub(replace(&mut self.cpu_time, later.cpu_time)),
            context_switches: later
                .context_switches
                .saturating_sub(replace(&mut self.context_switches, later.context_switches)),
            counts: self
                .counts
                .iter_mut()
                .zip(&later.counts)
                .map(advance)
                .collect(),
        }
    }
}

/// A snapshot in which the L1 misses, the page faults and one further event are measured.
#[cfg(test)]
fn example(count: u64) -> ProcessSnapshot {
    use cpucache_pmu::{Kind, Level};
    let measures = [
        Measure::PageFaults,
        Measure::Cycles,
        Measure::Event("cpu/event=1,umask=2/".into()),
        Measure::Reads(Level::L1, Kind::Miss),
    ];
    let time = Duration::from_millis(count);
    ProcessSnapshot {
        taken: SystemTime::UNIX_EPOCH + time,
        elapsed: time,
        pid: 42,
        alive: true,
        columns: measures
            .map(|measure| Column {
                measure,
                event: String::new(),
                unavailable: None,
            })
            .into(),
        totals: Totals {
            cpu_time: time / 2,
            context_switches: 3,
            counts: vec![Some(count), None, Some(0), Some(7)],
        },
    }
}
