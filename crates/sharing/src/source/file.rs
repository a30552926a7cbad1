//! Analyses a `perf.data` recording.

use std::io::{self, Read, Seek};

use cpucache_recording::{Error, Item};
use cpucache_symbols::Programs;

use super::Source;
use super::collector::Collector;
use super::spe::Table;
use crate::conflict::Resolution;
use crate::report::Report;

const HOW_TO_RECORD: &str = "
  Record with `perf c2c record` or `perf mem record`, or on any machine with
  `perf record -e cpu-clock -c 500000 --user-regs --sample-cpu -d`, and let perf finish.";

/// Why a recording gave no report.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecordingError {
    /// It does not start as a recording does.
    #[error("{}{HOW_TO_RECORD}", Error::NotARecording)]
    NotARecording,
    /// It ends early.
    #[error("{}{HOW_TO_RECORD}", Error::Truncated)]
    Truncated,
    /// It contradicts itself.
    #[error("it is damaged: {0}{HOW_TO_RECORD}")]
    Damaged(String),
    /// Its samples are in other files.
    #[error("{}{HOW_TO_RECORD}", Error::Directory)]
    Directory,
    /// The file form has its index at its end.
    #[error("{}", Error::NeedsSeeking)]
    NeedsSeeking,
    /// None of its samples tells of a memory access.
    #[error(
        "none of its {0} samples has a thread, a time, and a data address or registers{HOW_TO_RECORD}"
    )]
    NoMemorySamples(u64),
    /// Its timer samples are in programs that cannot be decoded here.
    #[error(
        "the code that it sampled cannot be read\n  {0}\n  Read it where it was made, or bring the programs with `perf archive`."
    )]
    NoCode(String),
    /// It could not be read.
    #[error(transparent)]
    Io(io::Error),
}

impl From<Error> for RecordingError {
    fn from(error: Error) -> Self {
        match error {
            Error::NotARecording => Self::NotARecording,
            Error::Truncated => Self::Truncated,
            Error::Damaged(how) => Self::Damaged(how),
            Error::Directory => Self::Directory,
            Error::NeedsSeeking => Self::NeedsSeeking,
            Error::Io(error) => Self::Io(error),
        }
    }
}

/// Analyses what `perf mem record`, `perf c2c record` or `perf record` wrote. The pipe form is read without seeking.
pub fn read_recording(input: impl Read + Seek) -> Result<Report, RecordingError> {
    let mut reader = Reader {
        collector: Collector::new(Programs::recorded()),
        hardware: Source::Hardware,
        has_spe_trace: false,
        lost: 0,
    };
    cpucache_recording::read(input, |item| reader.add(item))?;
    let source = match (reader.has_spe_trace, reader.collector.saw_hardware_samples) {
        (true, _) => Source::Spe,
        (_, true) => reader.hardware,
        _ => Source::Timer,
    };
    let resolution = if source == Source::Timer {
        Resolution::Coarse
    } else {
        Resolution::Fine
    };
    let report = reader.collector.finish(source, resolution, reader.lost);
    match (
        report.samples.with_address + report.samples.address_lost,
        report.samples.unreadable,
    ) {
        (0, 0) => Err(RecordingError::NoMemorySamples(report.samples.taken)),
        (0, _) => Err(RecordingError::NoCode(report.warnings.join("\n  "))),
        _ => Ok(report),
    }
}

struct Reader {
    collector: Collector,
    /// What this CPU's hardware samples are called.
    hardware: Source,
    has_spe_trace: bool,
    lost: u64,
}

impl Reader {
    fn add(&mut self, item: Item) {
        let collector = &mut self.collector;
        match item {
            Item::Record { event, record } => collector.add(record, Some(event)),
            Item::EventName { index, name } => collector.name_event(index, name),
            Item::BuildId { path, id } => collector
                .analysis
                .programs
                .expect_build(path.into(), id.into()),
            Item::CpuId(id) => self.set_cpu(id),
            Item::LineSize(size) => collector.analysis.set_line_size(size),
            // perf copies a trace only when the hardware announces it, which may be many rounds late.
            Item::RoundFinished if !self.has_spe_trace => collector.finish_round(),
            Item::Clock(clock) => collector.spe.clock = Some(clock),
            Item::HasSpeTrace => self.has_spe_trace = true,
            Item::SpeCpu { cpu, midr } => {
                _ = collector.spe.tables.insert(cpu, Table::for_midr(midr))
            }
            Item::SpePackets { packets, cpu, tid } => collector.add_spe(packets, cpu, tid),
            Item::Lost(count) => self.lost = count,
            Item::Event { .. } | Item::RoundFinished => {}
        }
    }

    fn set_cpu(&mut self, id: &str) {
        if let Some(table) = Table::for_midr_text(id) {
            self.hardware = Source::Spe;
            self.collector.spe.usual_table = table;
        } else if id.starts_with("GenuineIntel") {
            self.hardware = Source::Pebs;
        } else if id.starts_with("AuthenticAMD") {
            self.hardware = Source::Ibs;
        }
    }
}
