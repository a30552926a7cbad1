//! Why a recording cannot be read.

use std::io;

/// Why a recording cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It does not start as a recording does.
    #[error("it is not a perf.data file of a little-endian machine")]
    NotARecording,
    /// It ends early.
    #[error("it is truncated: perf was killed, the disk was full, or the copy is incomplete")]
    Truncated,
    /// It contradicts itself.
    #[error("it is damaged: {0}")]
    Damaged(String),
    /// Its samples are in other files.
    #[error("it was recorded with `perf record --threads`, which keeps the samples elsewhere")]
    Directory,
    /// The file form has its index at its end.
    #[error(
        "perf.data's file form cannot be read from a pipe\n  Give its path, or record with `perf record -o -`."
    )]
    NeedsSeeking,
    /// It could not be read.
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Truncated,
            io::ErrorKind::NotSeekable => Self::NeedsSeeking,
            _ => Self::Io(error),
        }
    }
}

pub(super) fn damaged(what: impl ToString) -> Error {
    Error::Damaged(what.to_string())
}
