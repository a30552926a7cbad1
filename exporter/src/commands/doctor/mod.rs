//! `cpucache doctor`: what works on this machine, and the fix for what does not.

mod counters;
mod report;
mod text;
mod verify;
mod working_set;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use cpucache_pmu::machine::Machine;

use crate::config;
use report::Diagnosis;

/// Show what this machine can count, and how to fix what it cannot
///
/// The exit status is 1 if `serve` could not start here, or if --verify found a cache event wrong or could check none.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo cpucache doctor
  sudo cpucache doctor --verify
  sudo cpucache doctor --config config.yaml --verify --json")]
pub struct Args {
    /// Examine the counters of this configuration, and keep off its `exclude_cpus`
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check the cache events against pointer chases, a store loop and a stream of known size. It takes seconds, and up to 1 GiB of memory
    #[arg(long)]
    verify: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let settings = config::load(args.config.as_deref())?.sampler;
    let machine = Machine::detect();
    let mut report = Diagnosis::examine(&machine, &settings)?;
    if args.verify {
        report.verify = Some(verify::each_core_type(&machine, &settings)?);
    }
    let mut out = anstream::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?;
    } else {
        text::write(&mut out, &report)?;
    }
    let verified = report
        .verify
        .iter()
        .flatten()
        .all(verify::Verification::passed);
    Ok(if report.can_serve && verified {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
