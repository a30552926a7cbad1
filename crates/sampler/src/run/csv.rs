//! The sink that writes a CSV file.

use std::fs::File;
use std::io::{self, Write};
use std::mem;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use super::row::cells;
use super::{Failure, ProcessSnapshot, Sink};

/// Why a CSV file was not written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CsvError {
    /// Something already has the file's name.
    #[error("{} already exists, and is never overwritten\n  Choose another name, or remove it.", .0.display())]
    Exists(PathBuf),
    /// The file cannot be made.
    #[error("cannot create {}", .0.display())]
    Create(PathBuf, #[source] io::Error),
    /// A write failed, as on a full disk. The file ends with a whole row.
    #[error("cannot write {}: {cause}\n  These lines are not in the file, not even in part:\n{unwritten}", .path.display())]
    Write {
        /// The file.
        path: PathBuf,
        /// What the kernel said.
        cause: io::Error,
        /// The lines that would have followed.
        unwritten: String,
    },
    /// Rows that the kernel had accepted did not reach the disk.
    #[error("cannot save {}, so its last rows may be missing", .0.display())]
    Sync(PathBuf, #[source] io::Error),
}

/// Writes a header and a row for each snapshot to a new file. What was not measured is an empty cell.
#[derive(Debug)]
pub struct CsvSink {
    path: PathBuf,
    file: File,
    rows_per_write: NonZeroUsize,
    rows: usize,
    buffer: Vec<u8>,
    bytes_written: u64,
}

impl CsvSink {
    /// Creates the file, which must not exist. Rows are written `rows_per_write` at a time, and at the end.
    pub fn create(path: &Path, rows_per_write: NonZeroUsize) -> Result<Self, CsvError> {
        let path = path.to_owned();
        match File::options().append(true).create_new(true).open(&path) {
            Ok(file) => Ok(Self {
                path,
                file,
                rows_per_write,
                rows: 0,
                buffer: Vec::new(),
                bytes_written: 0,
            }),
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                Err(CsvError::Exists(path))
            }
            Err(cause) => Err(CsvError::Create(path, cause)),
        }
    }

    fn write_buffer(&mut self) -> Result<(), CsvError> {
        let lines = mem::take(&mut self.buffer);
        if let Err(cause) = self.file.write_all(&lines) {
            // A row that is cut short would read as smaller counts. Shrinking a file needs no room.
            let _ = self.file.set_len(self.bytes_written);
            let unwritten = String::from_utf8_lossy(&lines).into_owned();
            return Err(CsvError::Write {
                path: self.path.clone(),
                cause,
                unwritten,
            });
        }
        self.bytes_written += lines.len() as u64;
        Ok(())
    }
}

impl Sink for CsvSink {
    fn emit(&mut self, snapshot: &ProcessSnapshot) -> Result<(), Failure> {
        let mut writer = csv::Writer::from_writer(&mut self.buffer);
        if self.rows == 0 {
            writer.write_record(cells(snapshot).map(|(name, _)| name.into_owned()))?;
        }
        writer.write_record(cells(snapshot).map(|(_, cell)| cell.to_string()))?;
        writer.flush()?;
        drop(writer);
        self.rows += 1;
        if self.rows % self.rows_per_write == 0 {
            self.write_buffer()?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<(), Failure> {
        self.write_buffer()?;
        // A network file system may report a full disk only now.
        Ok(self
            .file
            .sync_data()
            .map_err(|cause| CsvError::Sync(self.path.clone(), cause))?)
    }
}

/// Saves the buffered rows through a panic in another sink.
impl Drop for CsvSink {
    fn drop(&mut self) {
        let _ = self.write_buffer();
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::run::example;

    #[test]
    fn rows_are_written_in_batches_with_the_cache_columns_first() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("rows.csv");
        let mut sink = CsvSink::create(&path, NonZeroUsize::new(2).unwrap()).unwrap();
        let lines_after_each = [10, 20, 1500].map(|count| {
            sink.emit(&example(count)).unwrap();
            fs::read_to_string(&path).unwrap().lines().count()
        });
        assert_eq!(lines_after_each, [0, 3, 3]);
        sink.finish().unwrap();
        let expected = "\
time,pid,l1_read_accesses,l1_read_misses,l2_read_accesses,l2_read_misses,llc_read_accesses,llc_read_misses,\
page_faults,cycles,\"cpu/event=1,umask=2/\",context_switches,cpu_seconds,elapsed_seconds,\
llc_fill_bytes,memory_stall_cycles,runqueue_wait_seconds,migrations
1970-01-01T00:00:00.010000Z,42,,7,,,,,10,,0,3,0.005000,0.010000,,,,
1970-01-01T00:00:00.020000Z,42,,7,,,,,20,,0,3,0.010000,0.020000,,,,
1970-01-01T00:00:01.500000Z,42,,7,,,,,1500,,0,3,0.750000,1.500000,,,,
";
        assert_eq!(fs::read_to_string(&path).unwrap(), expected);
    }

    #[test]
    fn a_link_is_not_followed_even_if_it_leads_nowhere() {
        let directory = tempfile::tempdir().unwrap();
        let link = directory.path().join("rows.csv");
        std::os::unix::fs::symlink("elsewhere", &link).unwrap();
        assert!(matches!(
            CsvSink::create(&link, NonZeroUsize::MIN),
            Err(CsvError::Exists(_))
        ));
    }
}
