//! `cpucache sharing`: which lines of code fight over which cache line.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::Context;
use clap::ArgGroup;
use cpucache_pmu::machine::Machine;
use cpucache_sharing::{Choice, Report, Session, Verdict, read_recording};

use super::parse_time;
use super::sampled::{Sampled, open_recording};
use super::subject::{Subject, cgroup_folder};
use crate::logging::tell;

const EXAMPLES: &str = "\
Examples:
  cpucache sharing -- ./server --threads 8           Run a command for up to ten seconds
  cpucache sharing -d 30 -p 4242                     Sample a running process
  sudo cpucache sharing -f -c /system.slice/app.service
                                                     Only false sharing, in a cgroup
  cpucache sharing -i perf.data --json               Analyse a recording of `perf c2c record`
  cpucache sharing --fail-on-false-sharing -- ./bench
                                                     Fail a CI job";

/// Find false and true sharing of cache lines, down to the source line
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group(ArgGroup::new("subject").required(true)))]
pub struct Args {
    /// Sample this process, with its threads and its descendants
    #[arg(short, long, group = "subject", value_parser = clap::value_parser!(u32).range(1..))]
    pid: Option<u32>,

    /// Sample this cgroup and those below it: its folder, or its path as in /proc/PID/cgroup
    #[arg(short, long, alias = "cgroupName", group = "subject")]
    cgroup: Option<PathBuf>,

    /// Read a perf.data file, or with `-` a stream from `perf record -o -`
    #[arg(short, long, value_name = "FILE", group = "subject", conflicts_with_all = ["duration", "timer"])]
    input: Option<PathBuf>,

    /// How long to sample; a command is ended then
    #[arg(short, long, value_name = "SECONDS", default_value = "10", value_parser = parse_time)]
    duration: Duration,

    /// Report false sharing (with neither this nor --ts, both are reported)
    #[arg(short, long)]
    fs: bool,

    /// Report true sharing
    #[arg(short, long)]
    ts: bool,

    /// Print only the findings, one to a line
    #[arg(short = 'F', long, conflicts_with = "json")]
    format: bool,

    /// Print the report as JSON
    #[arg(long)]
    json: bool,

    /// Exit with status 3 if there is false sharing, and 4 if the run could not have shown any
    #[arg(long)]
    fail_on_false_sharing: bool,

    /// Use the timer even if the CPU can sample memory accesses
    #[arg(long)]
    timer: bool,

    /// A command to run and sample, with the processes that it starts
    #[arg(group = "subject", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (mut report, failure) = match (&args.input, args.pid, &args.cgroup) {
        (Some(path), ..) => (read(path)?, None),
        (_, Some(pid), _) => sample(&args, &Subject::Process(pid))?,
        (.., Some(name)) => sample(&args, &Subject::Cgroup(cgroup_folder(name)?))?,
        _ => sample(&args, &Subject::Command(args.command.clone()))?,
    };
    let has_false_sharing = report.has_false_sharing();
    if args.fs != args.ts {
        report
            .findings
            .retain(|finding| (finding.verdict == Verdict::FalseSharing) == args.fs);
        report.layout_risks.retain(|_| args.fs);
    }
    let printed = print(&args, &report);
    report
        .warnings
        .iter()
        .for_each(|warning| tell(format_args!("warning: {warning}")));
    if let Some(inconclusive) = report.inconclusive.as_ref().filter(|_| args.format) {
        tell(format_args!("Inconclusive. {}", inconclusive.message));
    }

    // These statuses hold even if the reader of the report has gone.
    if let Some(status) = failure {
        tell(format_args!("error: the command failed ({status})"));
        return Ok(ExitCode::FAILURE);
    }
    if args.fail_on_false_sharing && has_false_sharing {
        tell("error: there is false sharing");
        return Ok(ExitCode::from(super::GATE_FAILED));
    }
    if args.fail_on_false_sharing && report.inconclusive.is_some() {
        tell("error: the run was inconclusive");
        return Ok(ExitCode::from(super::GATE_NOT_MEASURED));
    }
    Ok(printed.map(|()| ExitCode::SUCCESS)?)
}

fn read(path: &Path) -> anyhow::Result<Report> {
    let context = || format!("cannot read the recording `{}`", path.display());
    read_recording(open_recording(path).with_context(context)?).with_context(context)
}

/// Also gives a command's status, if it failed by itself.
fn sample(args: &Args, subject: &Subject) -> anyhow::Result<(Report, Option<ExitStatus>)> {
    let mut sampled = Sampled::prepare(subject, args.format || args.json)?;
    let open = if args.timer {
        Session::open_timer
    } else {
        Session::open
    };
    let session = open(&Machine::detect(), &sampled.scope)?;
    sampled.release()?;

    let Choice { source, reason } = session.choice();
    let seconds = args.duration.as_secs_f64();
    tell(format_args!(
        "Sampling ({source}) for up to {seconds} s. Ctrl-C reports early."
    ));
    if let Some(reason) = reason {
        tell(format_args!("No hardware source: {reason}."));
    }
    let capture = session.capture(args.duration, || sampled.is_interrupted())?;
    // A JVM writes the names of its code as it exits.
    let failure = sampled.end();
    Ok((capture.report(), failure))
}

fn print(args: &Args, report: &Report) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    if args.json {
        serde_json::to_writer_pretty(&mut out, report)?;
        writeln!(out)?;
    } else if args.format {
        report
            .findings
            .iter()
            .try_for_each(|finding| writeln!(out, "{}", finding.to_line()))?;
    } else {
        write!(out, "{report}")?;
    }
    out.flush()
}
