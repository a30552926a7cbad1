//! Reads a `perf.data` recording, in its file or its pipe form, without holding it in memory.

mod contents;
mod cursor;
mod stream;

use std::io::{self, BufReader, Read, Seek, SeekFrom};

use self::contents::Contents;
use self::cursor::Cursor;
use crate::report::Report;

const HOW_TO_RECORD: &str = "
  Record with `perf c2c record` or `perf mem record`, or on any machine with
  `perf record -e cpu-clock -c 500000 --user-regs --sample-cpu -d`, and let perf finish.";

const PIPE_HEADER_BYTES: u64 = 16;
const FILE_HEADER_BYTES: u64 = 104;

/// Why a recording gave no report.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecordingError {
    /// It does not start as a recording does.
    #[error("it is not a perf.data file of a little-endian machine{HOW_TO_RECORD}")]
    NotARecording,
    /// It ends early.
    #[error(
        "it is truncated: perf was killed, the disk was full, or the copy is incomplete{HOW_TO_RECORD}"
    )]
    Truncated,
    /// It contradicts itself.
    #[error("it is damaged: {0}{HOW_TO_RECORD}")]
    Damaged(String),
    /// Its samples are in other files.
    #[error(
        "it was recorded with `perf record --threads`, which keeps the samples elsewhere{HOW_TO_RECORD}"
    )]
    Directory,
    /// The file form has its index at its end.
    #[error(
        "perf.data's file form cannot be read from a pipe\n  Give its path, or record with `perf record -o -`."
    )]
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

impl From<io::Error> for RecordingError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Truncated,
            io::ErrorKind::NotSeekable => Self::NeedsSeeking,
            _ => Self::Io(error),
        }
    }
}

fn damaged(what: impl ToString) -> RecordingError {
    RecordingError::Damaged(what.to_string())
}

/// Analyses what `perf mem record`, `perf c2c record` or `perf record` wrote. The pipe form is read without seeking.
pub fn read_recording(input: impl Read + Seek) -> Result<Report, RecordingError> {
    let mut input = BufReader::with_capacity(256 << 10, input);
    let mut start = Vec::new();
    input
        .by_ref()
        .take(PIPE_HEADER_BYTES)
        .read_to_end(&mut start)?;
    let mut start = Cursor(
        start
            .strip_prefix(b"PERFILE2")
            .ok_or(RecordingError::NotARecording)?,
    );
    let mut contents = Contents::new();
    match start.u64().ok_or(RecordingError::Truncated)? {
        PIPE_HEADER_BYTES => stream::read(input, &mut contents)?,
        FILE_HEADER_BYTES => {
            let data_bytes = read_index(&mut input, &mut contents)?;
            stream::read(input.take(data_bytes), &mut contents)?;
        }
        size => return Err(damaged(format_args!("its header claims {size} bytes"))),
    }
    contents.finish()
}

/// Far above the events' ids and the list of programs of the largest machines.
const MAX_INDEX_BYTES: u64 = 256 << 20;

/// Reads the file form's events and features, leaves `input` at its records, and returns their length.
fn read_index(
    input: &mut (impl Read + Seek),
    contents: &mut Contents,
) -> Result<u64, RecordingError> {
    let length = input.seek(SeekFrom::End(0))?;
    let end_of = |(offset, size): (u64, u64)| {
        offset
            .checked_add(size)
            .filter(|&end| end <= length)
            .ok_or(RecordingError::Truncated)
    };
    let mut budget = MAX_INDEX_BYTES;
    let mut section = |(offset, size): (u64, u64)| -> Result<Vec<u8>, RecordingError> {
        end_of((offset, size))?;
        budget = budget
            .checked_sub(size)
            .ok_or_else(|| damaged("its headers are over 256 MiB"))?;
        let mut bytes = vec![0; size as usize];
        input.seek(SeekFrom::Start(offset))?;
        input.read_exact(&mut bytes)?;
        Ok(bytes)
    };
    let header = section((PIPE_HEADER_BYTES, FILE_HEADER_BYTES - PIPE_HEADER_BYTES))?;
    let [
        attr_bytes,
        attrs_at,
        attrs_bytes,
        data_at,
        data_bytes,
        _,
        _,
        features @ ..,
    ] = Cursor(&header)
        .words::<11>()
        .ok_or(RecordingError::Truncated)?;
    // perf fills this in last.
    if data_bytes == 0 {
        return Err(RecordingError::Truncated);
    }

    for entry in section((attrs_at, attrs_bytes))?.chunks(attr_bytes.max(1) as usize) {
        let (attr, ids) = entry
            .split_last_chunk::<16>()
            .ok_or_else(|| damaged("an event's description is cut short"))?;
        let [at, size] = Cursor(ids).words().ok_or(RecordingError::Truncated)?;
        contents.add_event(attr, &section((at, size))?)?;
    }

    let present: Vec<u64> = (0..256)
        .filter(|&bit| features[bit as usize / 64] >> (bit % 64) & 1 == 1)
        .collect();
    let table = section((end_of((data_at, data_bytes))?, 16 * present.len() as u64))?;
    let mut table = Cursor(&table);
    for feature in present {
        let [at, size] = table.words().ok_or(RecordingError::Truncated)?;
        contents.add_feature(feature, &section((at, size))?)?;
    }
    input.seek(SeekFrom::Start(data_at))?;
    Ok(data_bytes)
}
