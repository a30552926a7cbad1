//! The `cpucache` command.

#![deny(unsafe_code)]

mod blocking;
mod cli;
mod commands;
mod config;
mod duration;
mod footprint;
mod kubernetes;
mod logging;
mod metrics;
mod otlp;
mod pem;
mod privileges;
mod profiling;
mod throttle;
mod web;
mod yaml;

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::run()
}
