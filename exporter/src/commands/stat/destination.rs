//! Where the report goes.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Context;

use crate::commands::subject::Subject;

pub enum Destination {
    Stdout,
    Stderr,
    File(File),
}

impl Destination {
    /// A file is opened before the run, so that no run is wasted, and emptied only when there is a new report.
    pub fn open(output: Option<&Path>, subject: &Subject) -> anyhow::Result<Self> {
        Ok(match output {
            None if matches!(subject, Subject::Command(_)) => Self::Stderr,
            Some(path) if path != Path::new("-") => {
                let file = File::options()
                    .write(true)
                    .create(true)
                    .truncate(false)
                    .open(path);
                Self::File(file.with_context(|| format!("cannot write to {}", path.display()))?)
            }
            _ => Self::Stdout,
        })
    }

    /// In one piece, since what the command left running may write to the same stream.
    pub fn write(self, report: &str) -> io::Result<()> {
        match self {
            Self::Stdout => io::stdout().write_all(report.as_bytes()),
            Self::Stderr => io::stderr().write_all(report.as_bytes()),
            Self::File(mut file) => {
                if file.metadata()?.is_file() {
                    file.set_len(0)?;
                }
                file.write_all(report.as_bytes())
            }
        }
    }
}
