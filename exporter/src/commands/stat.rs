//! `cpucache stat`: the cache hierarchy of one command or process.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use clap::{ArgGroup, ValueHint, value_parser};
use cpucache_pmu::count::{Builder, Counters, Counts};
use cpucache_pmu::metric::Report;
use cpucache_pmu::plan::Request;
use cpucache_pmu::{Reason, Scope};
use cpucache_sampler::run::watch_process;
use cpucache_text::printable;

use super::child;
use super::counter_args::CounterArgs;
use super::interrupt::Interrupt;

/// Print the cache hierarchy of one command or process
///
/// It counts all threads and children, needs no root for your own processes, and exits with the command's status. A
/// command keeps standard output to itself, so its report goes to standard error unless --output says otherwise.
#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("subject").required(true).args(["pid", "command"]),
    override_usage = "cpucache stat [OPTIONS] -- <COMMAND>...\n       cpucache stat [OPTIONS] --pid <PID>",
    after_help = "\
Examples:
  cpucache stat -- sort big.txt -o /dev/null
  cpucache stat --per 1000000 --repeat 5 -- ./router --packets 1000000
  cpucache stat -e branch-misses,context-switches --json -o result.json -- make
  cpucache stat -p 4242 --duration 10s"
)]
pub struct Args {
    /// Count a running process and its descendants, until it exits or Ctrl-C is pressed
    #[arg(short, long)]
    pid: Option<u32>,

    /// With --pid: stop after this long, such as 500ms or 10s
    #[arg(short, long, value_name = "TIME", conflicts_with = "command", value_parser = super::parse_time)]
    duration: Option<Duration>,

    /// Divide counts and times by this many units of work, such as packets or requests
    #[arg(long, value_name = "N", value_parser = units_of_work)]
    per: Option<f64>,

    /// Run the command this many times, and print means and their spread. A run that fails is the last
    #[arg(short, long, value_name = "N", default_value_t = 1, conflicts_with = "pid",
        value_parser = value_parser!(u32).range(1..=100_000))]
    repeat: u32,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Write the report to this file, or with `-` to standard output
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,

    /// The command and its arguments
    #[arg(trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    #[command(flatten)]
    counters: CounterArgs,

    /// Count only the events given with -e, which leaves them the whole PMU
    #[arg(long, requires = "events")]
    only: bool,
}

#[derive(serde::Serialize)]
struct Json<'a> {
    command: Option<Vec<String>>,
    pid: Option<u32>,
    #[serde(flatten)]
    report: &'a Report,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let destination = Destination::open(&args)?;
    let mut interrupt = Interrupt::catch()?;
    let builder = builder(&args);
    let (runs, exit_code) = match args.pid {
        Some(pid) => (
            vec![count_process(builder, pid, args.duration, &mut interrupt)?],
            ExitCode::SUCCESS,
        ),
        None => repeat_command(&builder, &args, &mut interrupt)?,
    };
    let report = args
        .per
        .into_iter()
        .fold(Report::of_runs(&runs), Report::per);
    match destination.write(&render(&args, &report)?) {
        // A reader that has left does not make a failed command succeed.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the report")
        }
        _ => Ok(exit_code),
    }
}

fn builder(args: &Args) -> Builder {
    let builder = Counters::builder();
    let usual = if args.only {
        builder
    } else {
        builder.hierarchy().events(["page-faults", "task-clock"])
    };
    usual
        .events(args.counters.events())
        .request(args.counters.add_to(Request::default()))
}

fn open(builder: Builder, scope: Scope) -> anyhow::Result<Counters> {
    let counters = builder.scope(scope).open()?;
    if counters.enabled().next().is_none() {
        let refused = counters
            .requested()
            .iter()
            .filter_map(|it| Some((&it.name, it.unavailable.as_ref()?)));
        // A lack of permission is what the user can mend.
        let (name, why) = refused
            .min_by_key(|(_, why)| why.reason != Reason::NoPermission)
            .context("there is no event to count")?;
        bail!(
            "cannot count `{name}`\n  {}",
            why.advice.replace('\n', "\n  ")
        );
    }
    Ok(counters)
}

fn repeat_command(
    builder: &Builder,
    args: &Args,
    interrupt: &mut Interrupt,
) -> anyhow::Result<(Vec<Counts>, ExitCode)> {
    let mut runs = Vec::new();
    loop {
        let (counts, status) = count_command(builder.clone(), &args.command, interrupt)?;
        let cut_short = !status.success() || interrupt.signal().is_some();
        // A run that broke off did other work than the rest, and would spoil their mean.
        if cut_short && !runs.is_empty() {
            tracing::warn!(
                "run {} of {} was cut short ({status}), and is left out",
                runs.len() + 1,
                args.repeat
            );
        } else {
            runs.push(counts);
        }
        if cut_short || runs.len() == args.repeat as usize {
            return Ok((runs, child::exit_code(status)));
        }
    }
}

fn count_command(
    builder: Builder,
    words: &[OsString],
    interrupt: &mut Interrupt,
) -> anyhow::Result<(Counts, ExitStatus)> {
    let held = child::hold(words)?;
    let mut counters = open(builder, Scope::Command(held.pid()))?;
    counters.start()?;
    let status = child::wait(child::release(held)?, interrupt)?;
    counters.stop()?;
    Ok((counters.read()?.clone(), status))
}

fn count_process(
    builder: Builder,
    pid: u32,
    limit: Option<Duration>,
    interrupt: &mut Interrupt,
) -> anyhow::Result<Counts> {
    let exit_notice = watch_process(pid)?;
    // Each thread takes a descriptor for each counter.
    cpucache_pmu::raise_descriptor_limit();
    let mut counters = open(builder.clone(), Scope::ProcessTree(pid)).or_else(|error| {
        let alone = open(builder, Scope::Process(pid))?;
        tracing::warn!("the children that process {pid} already has are left out: {error:#}");
        anyhow::Ok(alone)
    })?;
    counters.start()?;
    let start = Instant::now();
    if limit.is_none() {
        tracing::info!("counting process {pid} until it exits or Ctrl-C is pressed");
    }
    while let Some(left) = limit.unwrap_or(Duration::MAX).checked_sub(start.elapsed()) {
        if interrupt.wait(Some(exit_notice.as_fd()), left)? || interrupt.signal().is_some() {
            break;
        }
    }
    counters.stop()?;
    Ok(counters.read()?.clone())
}

fn render(args: &Args, report: &Report) -> serde_json::Result<String> {
    let words: Vec<_> = args
        .command
        .iter()
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    if args.json {
        let json = Json {
            command: args.pid.is_none().then_some(words),
            pid: args.pid,
            report,
        };
        return Ok(serde_json::to_string(&json)? + "\n");
    }
    let subject = args.pid.map_or_else(
        || format!("`{}`", words.join(" ")),
        |pid| format!("process {pid}"),
    );
    Ok(format!("Counts for {}\n\n{report}", printable(&subject)))
}

enum Destination {
    Stdout,
    Stderr,
    File(File),
}

impl Destination {
    /// A file is opened before the run, so that no run is wasted, and emptied only when there is a new report.
    fn open(args: &Args) -> anyhow::Result<Self> {
        Ok(match &args.output {
            None if args.pid.is_none() => Self::Stderr,
            Some(path) if path != Path::new("-") => {
                let file = File::options()
                    .write(true)
                    .create(true)
                    .truncate(false)
                    .open(path);
                Self::File(file.with_context(|| format!("cannot write to {}", path.display()))?)
            }
            _ => Self::Stdout,
        })
    }

    /// In one piece, since what the command left running may write to the same stream.
    fn write(self, report: &str) -> io::Result<()> {
        match self {
            Self::Stdout => io::stdout().write_all(report.as_bytes()),
            Self::Stderr => io::stderr().write_all(report.as_bytes()),
            Self::File(mut file) => {
                if file.metadata()?.is_file() {
                    file.set_len(0)?;
                }
                file.write_all(report.as_bytes())
            }
        }
    }
}

fn units_of_work(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|units: &f64| (1e-9..=1e18).contains(units))
        .ok_or("expected a number above 0, such as 1e6")
}
