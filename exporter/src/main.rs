//! The `cpucache` command.

#![deny(unsafe_code)]

mod cli;
mod commands;
mod config;
mod footprint;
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
