//! `cpucache sharing`: which lines of code fight over which cache line.

pub mod descendants;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Context;
use clap::ArgGroup;
use cpucache_pmu::Scope;
use cpucache_pmu::machine::Machine;
use cpucache_sampler::run::watch_process;
use cpucache_sharing::{
    Capture, Choice, Report, Session, Verdict, perf_map_options, read_recording,
};
use signal_hook::consts::SIGINT;

use self::descendants::Descendants;
use super::interrupt::Interrupt;
use super::subject::cgroup_folder;
use super::{child, parse_time};
use crate::logging::tell;

/// Apart from the statuses of an error and of a bad command line.
const FOUND_FALSE_SHARING: u8 = 3;
const INCONCLUSIVE: u8 = 4;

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
    let (mut report, status) = match (&args.input, args.pid, &args.cgroup) {
        (Some(path), ..) => (read(path)?, None),
        (_, Some(pid), _) => (
            watch_process(pid).map(|_| attach(&args, &Scope::ProcessTree(pid)))??,
            None,
        ),
        (.., Some(name)) => (attach(&args, &Scope::Cgroup(cgroup_folder(name)?))?, None),
        _ => launch(&args)?,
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
    if let Some(status) = status.filter(|status| !status.success()) {
        tell(format_args!("error: the command failed ({status})"));
        return Ok(ExitCode::FAILURE);
    }
    if args.fail_on_false_sharing && has_false_sharing {
        tell("error: there is false sharing");
        return Ok(ExitCode::from(FOUND_FALSE_SHARING));
    }
    if args.fail_on_false_sharing && report.inconclusive.is_some() {
        tell("error: the run was inconclusive");
        return Ok(ExitCode::from(INCONCLUSIVE));
    }
    Ok(printed.map(|()| ExitCode::SUCCESS)?)
}

fn read(path: &Path) -> anyhow::Result<Report> {
    let context = || format!("cannot read the recording `{}`", path.display());
    let file = if path == "-" {
        // Ctrl-C reaches `perf record` too, which then ends the stream. Only a second one ends this.
        let pressed = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register_conditional_default(SIGINT, pressed.clone())?;
        signal_hook::flag::register(SIGINT, pressed)?;
        io::stdin().as_fd().try_clone_to_owned().map(File::from)
    } else {
        File::open(path)
    };
    read_recording(file.with_context(context)?).with_context(context)
}

fn attach(args: &Args, scope: &Scope) -> anyhow::Result<Report> {
    let mut interrupt = Interrupt::catch()?;
    Ok(capture(args, open(args, scope)?, &mut interrupt)?.report())
}

/// Also gives the command's status, if it ended by itself.
fn launch(args: &Args) -> anyhow::Result<(Report, Option<ExitStatus>)> {
    let mut interrupt = Interrupt::catch()?;
    let started = Descendants::adopt()?;
    let stdout = if args.format || args.json {
        io::stderr().into()
    } else {
        Stdio::inherit()
    };
    let held = child::hold_with_stdout(&with_perf_map(&args.command), stdout)?;
    let session = open(args, &Scope::Command(held.pid()))?;
    let mut child = child::release(held)?;
    let capture = capture(args, session, &mut interrupt)?;
    let status = descendants::status_if_ended(&mut child);
    // A JVM writes the names of its code as it exits.
    drop(started);
    Ok((
        capture.report(),
        status.filter(|_| interrupt.signal().is_none()),
    ))
}

/// Has `java` and `node` write the names of the code that they compile.
fn with_perf_map(command: &[OsString]) -> Vec<OsString> {
    let mut words = command.to_vec();
    if let Some(options @ [_, ..]) = command.first().map(|program| perf_map_options(program)) {
        tell(format_args!("Adding {}, for names.", options.join(" ")));
        words.splice(1..1, options.iter().map(OsString::from));
    }
    words
}

fn open(args: &Args, scope: &Scope) -> anyhow::Result<Session> {
    // A command has been forked by now, and keeps its own limit.
    cpucache_pmu::raise_descriptor_limit();
    let open = if args.timer {
        Session::open_timer
    } else {
        Session::open
    };
    Ok(open(&Machine::detect(), scope)?)
}

fn capture(args: &Args, session: Session, interrupt: &mut Interrupt) -> anyhow::Result<Capture> {
    let Choice { source, reason } = session.choice();
    let seconds = args.duration.as_secs_f64();
    tell(format_args!(
        "Sampling ({source}) for up to {seconds} s. Ctrl-C reports early."
    ));
    reason
        .iter()
        .for_each(|reason| tell(format_args!("No hardware source: {reason}.")));
    Ok(session.capture(args.duration, || interrupt.signal().is_some())?)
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
