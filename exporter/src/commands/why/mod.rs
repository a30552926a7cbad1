//! `cpucache why`: this is slow; is it the cache?

mod diagnosis;
mod evidence;
mod neighbours;
mod observe;
mod processes;
mod text;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use cpucache_hotspots::Line;
use cpucache_sharing::report::Finding;
use serde::Serialize;

use self::diagnosis::{Diagnosis, diagnose};
use self::evidence::Evidence;
use super::parse_time;
use super::sampled::Sampled;
use super::subject::SubjectArgs;
use crate::logging::tell;

const EXAMPLES: &str = "\
Examples:
  cpucache why -- ./bench                            Run a command for up to ten seconds
  cpucache why -p 4242                               A running process
  sudo cpucache why -d 30 -c /system.slice/app.service
                                                     A cgroup; root can also name its neighbours";

/// Tell whether a program is slow because of the cache, and what to try
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    subject: SubjectArgs,

    /// How long to measure; a command is ended then
    #[arg(short, long, value_name = "SECONDS", default_value = "10", value_parser = parse_time)]
    duration: Duration,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What was seen in one run.
#[derive(Serialize)]
struct Observation {
    measured: Evidence,
    /// The event by which the lines are ranked.
    lines_event: String,
    lines: Vec<Line>,
    /// The worst contended cache line of each kind.
    findings: Vec<Finding>,
    /// What could not be measured and why, a sentence each.
    not_measured: Vec<String>,
}

#[derive(Serialize)]
struct Answer {
    version: u32,
    subject: String,
    causes: Vec<Diagnosis>,
    #[serde(flatten)]
    observation: Observation,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let subject = args.subject.resolve()?;
    let sampled = Sampled::prepare(&subject, args.json)?;
    tell(format_args!(
        "Measuring for up to {} s. Ctrl-C reports early.",
        args.duration.as_secs_f64()
    ));
    let (observation, failure) = observe::observe(sampled, args.duration)?;
    let answer = Answer {
        version: 1,
        subject: subject.to_string(),
        causes: diagnose(&observation.measured),
        observation,
    };
    let text = if args.json {
        serde_json::to_string_pretty(&answer)? + "\n"
    } else {
        answer.to_string()
    };
    let printed = io::stdout().write_all(text.as_bytes());
    if let Some(status) = failure {
        anyhow::bail!("the command failed ({status})");
    }
    Ok(printed.map(|()| ExitCode::SUCCESS)?)
}
