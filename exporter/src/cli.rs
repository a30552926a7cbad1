//! The command line's definition, and the one place where an error becomes a message and an exit status.

use std::io;
use std::process::ExitCode;

use clap::Parser;

use crate::commands::{check, doctor, events, profile, serve, sharing, stat, top};

/// Tells which process, container or pod is missing the CPU's caches, and why
#[derive(Parser)]
#[command(name = "cpucache", version)]
enum Command {
    Serve(serve::Args),
    Check(check::Args),
    Doctor(doctor::Args),
    Events(events::Args),
    Profile(profile::Args),
    Stat(stat::Args),
    Top(top::Args),
    Sharing(sharing::Args),
}

pub fn run() -> ExitCode {
    let command = Command::parse();
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).init();
    let outcome = match command {
        Command::Serve(args) => serve::run(args),
        Command::Check(args) => check::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Events(args) => events::run(args),
        Command::Profile(args) => profile::run(args),
        Command::Stat(args) => stat::run(args),
        Command::Top(args) => top::run(args),
        Command::Sharing(args) => sharing::run(args),
    };
    outcome.unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()).any(|e| e.kind() == io::ErrorKind::BrokenPipe)
}
