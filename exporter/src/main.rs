//! The `cpucache` command.

#![forbid(unsafe_code)]

mod cli;
mod commands;
mod config;
mod kubernetes;
mod logging;
mod metrics;
mod otlp;
mod privileges;
mod web;

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::run()
}
