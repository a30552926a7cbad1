//! Sends the log and other messages to standard error.

use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, io};

use anyhow::anyhow;
use clap::ValueEnum;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::writer::MakeWriterExt;
use tracing_subscriber::prelude::*;

pub const VARIABLE: &str = "CPUCACHE_LOG_LEVEL";

static MUTED: AtomicBool = AtomicBool::new(false);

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
    let writer = io::stderr.with_filter(|_| !MUTED.load(Ordering::Relaxed));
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
    let _ = io::stderr().write_all(format!("{message}\n").as_bytes());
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
