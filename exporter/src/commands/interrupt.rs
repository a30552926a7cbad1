//! The signals that ask a command to stop.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

/// How long a stop waits for the reader of standard output.
const READER_TIMEOUT: Duration = Duration::from_secs(2);

/// Catches SIGINT, SIGTERM, SIGQUIT and SIGHUP. As a descriptor, it is readable while one waits to be taken.
pub struct Interrupt {
    delivery: SignalDelivery<UnixStream, WithRawSiginfo>,
    latest: Option<i32>,
}

/// A signal that was caught.
pub struct Caught {
    pub signal: i32,
    /// A terminal signals the whole foreground group, while `kill` may have reached only this process.
    pub by_terminal: bool,
}

impl Interrupt {
    pub fn catch() -> anyhow::Result<Self> {
        let under_nohup =
            procfs::process::Process::myself()?.stat()?.sigignore & 1 << (SIGHUP - 1) != 0;
        let signals = [SIGINT, SIGTERM, SIGQUIT]
            .into_iter()
            .chain((!under_nohup).then_some(SIGHUP));
        let (read, write) = UnixStream::pair()?;
        Ok(Self {
            delivery: SignalDelivery::with_pipe(read, write, WithRawSiginfo, signals)?,
            latest: None,
        })
    }

    /// The signals that have come since the last call.
    pub fn take(&mut self) -> impl Iterator<Item = Caught> {
        self.delivery.pending().map(|info| {
            self.latest = Some(info.si_signo);
            // A hang-up comes from the kernel too, but goes to the session's leader alone.
            Caught {
                signal: info.si_signo,
                by_terminal: info.si_code == libc::SI_KERNEL && info.si_signo != SIGHUP,
            }
        })
    }

    /// The latest signal, if one has ever come.
    pub fn signal(&mut self) -> Option<i32> {
        self.take().for_each(drop);
        self.latest
    }

    /// Sleeps until any signal comes, the time is up or `other` is readable, and tells whether `other` is.
    pub fn wait(&self, other: Option<BorrowedFd<'_>>, timeout: Duration) -> io::Result<bool> {
        let descriptors = [self.as_fd()].into_iter().chain(other);
        let mut polled: Vec<_> = descriptors
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        sleep(&mut polled, timeout)?;
        Ok(polled.get(1).is_some_and(is_ready))
    }

    /// Standard output, unbuffered, on which a reader that has stalled cannot hold up a stop for ever.
    pub fn stdout(&self) -> impl Write {
        Stdout(self)
    }
}

struct Stdout<'a>(&'a Interrupt);

impl Write for Stdout<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let stdout = io::stdout();
        let mut polled = [
            PollFd::new(&stdout, PollFlags::OUT),
            PollFd::new(self.0, PollFlags::IN),
        ];
        while !polled.iter().any(is_ready) {
            sleep(&mut polled, Duration::MAX)?;
        }
        if !is_ready(&polled[0]) {
            sleep(&mut polled[..1], READER_TIMEOUT)?;
        }
        if !is_ready(&polled[0]) {
            return Err(io::Error::new(
                io::ErrorKind::TimedOut,
                "its reader has stalled",
            ));
        }
        // A pipe that is writable takes this much without blocking.
        Ok(rustix::io::write(
            &stdout,
            &bytes[..bytes.len().min(libc::PIPE_BUF)],
        )?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn sleep(polled: &mut [PollFd<'_>], timeout: Duration) -> io::Result<()> {
    match poll(polled, Timespec::try_from(timeout).ok().as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn is_ready(polled: &PollFd<'_>) -> bool {
    !polled.revents().is_empty()
}

impl AsFd for Interrupt {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.delivery.get_read().as_fd()
    }
}
