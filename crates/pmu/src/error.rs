//! Why counting or sampling failed.

use std::io;

use crate::plan;
use crate::sample::Malformed;
use crate::sys::Subject;

/// Why counting or sampling failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The kernel refused an event.
    #[error("cannot open the event `{event}` {place}: {cause}{}", indented(.advice))]
    Open {
        /// The event's name.
        event: String,
        /// The thread, CPU or cgroup, in words.
        place: String,
        /// What the kernel said.
        cause: io::Error,
        /// What to do about it, if that is known.
        advice: String,
    },
    /// Another system call failed.
    #[error("cannot {action}: {cause}{}", indented(.advice))]
    System {
        /// What was being done.
        action: String,
        /// What the kernel said.
        cause: io::Error,
        /// What to do about it, if that is known.
        advice: String,
    },
    /// The process to follow does not exist.
    #[error("there is no process {0}")]
    NoSuchProcess(u32),
    /// The caller asked for something that cannot be done.
    #[error("{0}")]
    Invalid(String),
    /// The events cannot be planned: a name is bad, or there are too many.
    #[error(transparent)]
    Plan(#[from] plan::Error),
    /// The kernel wrote a record that does not fit its layout.
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

impl Error {
    /// What the kernel said, if it was the kernel that refused.
    pub fn os_error(&self) -> Option<&io::Error> {
        match self {
            Self::Open { cause, .. } | Self::System { cause, .. } => Some(cause),
            _ => None,
        }
    }

    pub(crate) fn open(
        event: &str,
        subject: Subject<'_>,
        cause: io::Error,
        mut advice: String,
    ) -> Self {
        if cause.raw_os_error() == Some(libc::EMFILE) {
            advice =
                "Each event takes a descriptor for each thread or CPU. Raise `ulimit -n`.".into();
        }
        Self::Open {
            event: event.into(),
            place: subject.to_string(),
            cause,
            advice,
        }
    }

    pub(crate) fn system(action: impl Into<String>, cause: io::Error) -> Self {
        Self::System {
            action: action.into(),
            cause,
            advice: String::new(),
        }
    }

    pub(crate) fn is_thread_gone(&self) -> bool {
        self.os_error().and_then(io::Error::raw_os_error) == Some(libc::ESRCH)
    }
}

pub(crate) fn indented(advice: &str) -> String {
    advice
        .lines()
        .map(|line| format!("\n  {}", line.trim_start()))
        .collect()
}
