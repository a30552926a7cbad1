//! Sends the log and other messages to standard error.

use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;
use std::{env, io, thread};

use anyhow::anyhow;
use clap::ValueEnum;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::writer::MakeWriterExt;
use tracing_subscriber::prelude::*;

pub const VARIABLE: &str = "CPUCACHE_LOG_LEVEL";

/// How many lines may wait for a standard error that nobody reads.
const QUEUED_LINES: usize = 256;
const FLUSH_WAIT: Duration = Duration::from_millis(500);

static MUTED: AtomicBool = AtomicBool::new(false);
/// Set once a thread writes the log.
static QUEUE: OnceLock<SyncSender<Queued>> = OnceLock::new();
static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);

enum Queued {
    Line(Vec<u8>),
    /// Dropped when all earlier lines are written.
    Flush(mpsc::Sender<()>),
}

/// Standard error, or the queue for it.
struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Some(queue) = QUEUE.get() else {
            return io::stderr().write(line);
        };
        if queue.try_send(Queued::Line(line.to_vec())).is_err() {
            DROPPED_LINES.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Level {
    Debug,
    Info,
    #[value(alias = "warn")]
    Warning,
    Error,
}

/// Starts the log at the level of the flag, or else of the first variable that is set.
pub fn start(flag: Option<Level>, variables: &[&str]) -> anyhow::Result<()> {
    let level = match flag.map_or_else(|| from_environment(variables), Ok)? {
        Level::Debug => LevelFilter::DEBUG,
        Level::Info => LevelFilter::INFO,
        Level::Warning => LevelFilter::WARN,
        Level::Error => LevelFilter::ERROR,
    };
    // The debug messages of the HTTP libraries would drown ours, and may quote headers.
    let targets = Targets::new()
        .with_default(level.min(LevelFilter::WARN))
        .with_target("cpucache", level);
    let writer = (|| Log).with_filter(|_| !MUTED.load(Ordering::Relaxed));
    let format = tracing_subscriber::fmt()
        .with_writer(writer)
        .with_target(false)
        .log_internal_errors(false);
    format.with_max_level(level).finish().with(targets).init();
    Ok(())
}

/// Writes a message and its newline in one piece, as the log does, so that a launched command's lines fall outside it.
pub fn tell(message: impl Display) {
    // With standard error closed there is nobody to tell.
    let _ = Log.write_all(format!("{message}\n").as_bytes());
    flush();
}

/// From now on a thread writes the log, so that a full pipe blocks nobody else. Lines that do not fit are dropped.
pub fn write_in_background() -> io::Result<()> {
    let (queue, lines) = mpsc::sync_channel(QUEUED_LINES);
    thread::Builder::new()
        .name("log".into())
        .spawn(|| write_queued(lines))?;
    _ = QUEUE.set(queue);
    Ok(())
}

fn write_queued(lines: Receiver<Queued>) {
    for queued in lines {
        match queued {
            Queued::Line(line) => _ = io::stderr().write_all(&line),
            Queued::Flush(waiter) => drop(waiter),
        }
        let dropped = DROPPED_LINES.swap(0, Ordering::Relaxed);
        if dropped > 0 {
            let notice = format!("standard error was full, so {dropped} log lines were dropped\n");
            _ = io::stderr().write_all(notice.as_bytes());
        }
    }
}

/// Waits briefly for the queued lines to be written.
pub fn flush() {
    let (waiter, written) = mpsc::channel();
    if let Some(queue) = QUEUE.get()
        && queue.try_send(Queued::Flush(waiter)).is_ok()
    {
        _ = written.recv_timeout(FLUSH_WAIT);
    }
}

/// Drops all further messages, which would be drawn over a full-screen display.
pub fn mute() {
    MUTED.store(true, Ordering::Relaxed);
}

fn from_environment(variables: &[&str]) -> anyhow::Result<Level> {
    for name in variables {
        let value = env::var_os(name).unwrap_or_default();
        let value = value.to_string_lossy();
        if !value.trim().is_empty() {
            return Level::from_str(value.trim(), true).map_err(|_| {
                anyhow!("{name} is `{value}`, and must be debug, info, warning or error")
            });
        }
    }
    Ok(Level::Info)
}
