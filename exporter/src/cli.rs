//! The command line's definition, and the one place where an error becomes a message and an exit status.

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use cpucache_text::printable;

use crate::commands::child::StartError;
use crate::commands::{
    check, convert, doctor, events, hotspots, manual, profile, serve, sharing, stat, top, why,
};
use crate::logging;
use crate::profiling::worker;

const EXAMPLES: &str = "\
Examples:
  cpucache doctor                  What this machine can measure
  cpucache stat -- ./server        One command's cache hierarchy
  cpucache why -p 4242             Whether the cache is what slows a process
  sudo cpucache top                Who is missing the caches now
  sudo cpucache serve              Metrics for Prometheus";

/// Tells which process, container or pod is missing the CPU's caches, and why
#[derive(Parser)]
#[command(name = "cpucache", version, after_help = EXAMPLES, max_term_width = 120)]
struct Cli {
    /// The least severe messages to log [default: info] [env: CPUCACHE_LOG_LEVEL]
    #[arg(
        long,
        global = true,
        value_name = "LEVEL",
        ignore_case = true,
        display_order = 900
    )]
    log_level: Option<logging::Level>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Args),
    Check(check::Args),
    Convert(convert::Args),
    Doctor(doctor::Args),
    Events(events::Args),
    Profile(profile::Args),
    Stat(stat::Args),
    Top(top::Args),
    Why(why::Args),
    Hotspots(hotspots::Args),
    Sharing(sharing::Args),
    Completions(manual::CompletionsArgs),
    Man(manual::ManArgs),
    #[command(name = worker::COMMAND, hide = true)]
    ProfileWorker,
}

pub fn run() -> ExitCode {
    dispatch(Cli::parse()).unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        tell_error(&error);
        error
            .downcast_ref()
            .map_or(ExitCode::FAILURE, StartError::exit_code)
    })
}

pub fn tell_error(error: &anyhow::Error) {
    let message = format!("error: {error:#}");
    let lines: Vec<_> = message.lines().map(printable).collect();
    logging::tell(lines.join("\n"));
}

fn dispatch(Cli { log_level, command }: Cli) -> anyhow::Result<ExitCode> {
    let variables: &[&str] = match command {
        Command::Profile(_) => &["CACHE_PROFILER_LOG_LEVEL", logging::VARIABLE],
        _ => &[logging::VARIABLE],
    };
    logging::start(log_level, variables)?;
    match command {
        Command::Serve(args) => serve::run(args),
        Command::Check(args) => check::run(args),
        Command::Convert(args) => convert::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Events(args) => events::run(args),
        Command::Profile(args) => profile::run(args),
        Command::Stat(args) => stat::run(args),
        Command::Top(args) => top::run(args),
        Command::Why(args) => why::run(args),
        Command::Hotspots(args) => hotspots::run(args),
        Command::ProfileWorker => worker::run(),
        Command::Sharing(args) => sharing::run(args),
        Command::Completions(args) => manual::completions(&args, Cli::command()),
        Command::Man(args) => manual::man(&args, Cli::command()),
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|e| e.kind() == io::ErrorKind::BrokenPipe)
}
