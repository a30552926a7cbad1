//! `cpucache profile`: arguments for a source, some sinks and the runner.

use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::{ArgGroup, ValueHint, value_parser};
use cpucache_pmu::plan::Request;
use cpucache_sampler::run::{CsvSink, JsonSink, ProcessSource, Runner, TerminalSink};

use super::counter_args::CounterArgs;
use super::interrupt::Interrupt;

/// Print one process's counts at intervals, to the terminal or a CSV file
///
/// Counts start at zero, and cover all the process's threads. It runs until the duration ends, the process exits or
/// Ctrl-C is pressed, and the last row holds the final totals. It needs root, or CAP_BPF and CAP_PERFMON.
#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("process").required(true).args(["pid", "first_pid"]),
    override_usage = "cpucache profile [OPTIONS] --pid <PID>\n       cpucache profile [OPTIONS] <PID> <INTERVAL_MS> [DURATION_MS]",
    after_help = "\
Examples:
  sudo cpucache profile -p 4242                          A row a second, until Ctrl-C
  sudo cpucache profile -p 4242 -i 100ms -d 5s --delta   Each 100 ms by itself, for 5 s
  sudo cpucache profile --csv-log --terminal-log --csv-path runs 4242 10
  sudo cpucache profile -p 4242 --json | jq .llc_read_misses

CACHE_PROFILER_LOG_LEVEL sets the log level: debug, info, warning or error."
)]
pub struct Args {
    /// The process to follow
    #[arg(short, long, value_parser = value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pid: Option<u32>,

    /// The time between rows, such as 100ms or 2s
    #[arg(short, long, value_name = "TIME", default_value = "1s", value_parser = interval, conflicts_with = "interval_ms")]
    interval: Duration,

    /// Stop after this long, such as 500ms or 10s [default: no limit]
    #[arg(short, long, value_name = "TIME", value_parser = super::parse_time, conflicts_with = "duration_ms")]
    duration: Option<Duration>,

    /// The same as --pid
    #[arg(value_name = "PID", value_parser = value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    first_pid: Option<u32>,

    /// The same as --interval, but a bare number is milliseconds
    #[arg(value_parser = milliseconds)]
    interval_ms: Option<Duration>,

    /// The same as --duration, but a bare number is milliseconds
    #[arg(value_parser = milliseconds)]
    duration_ms: Option<Duration>,

    /// Print a table. This is the default without --csv-log
    #[arg(long)]
    terminal_log: bool,

    /// Print JSON Lines in place of the table
    #[arg(long, alias = "jsonl")]
    json: bool,

    /// Write a CSV file. An existing file is never overwritten
    #[arg(long)]
    csv_log: bool,

    /// The CSV file's directory, which is made if need be
    #[arg(long, value_name = "DIR", default_value = ".", requires = "csv_log", value_hint = ValueHint::DirPath)]
    csv_path: PathBuf,

    /// The CSV file's name [default: YYYYMMDDTHHMMSS_PID.csv, in local time]
    #[arg(long, value_name = "NAME", requires = "csv_log", value_parser = file_name)]
    csv_filename: Option<String>,

    /// How many rows to gather before each write
    #[arg(long, value_name = "COUNT", default_value_t = 10, requires = "csv_log",
        value_parser = value_parser!(u32).range(1..=1_000_000))]
    csv_flush_samples: u32,

    /// Give each row the gain since the row before, not the totals
    #[arg(long)]
    delta: bool,

    /// Count the process's descendants too
    #[arg(long)]
    children: bool,

    #[command(flatten)]
    counters: CounterArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let pid = args
        .pid
        .or(args.first_pid)
        .context("there is no process to follow")?;
    let interrupt = Interrupt::catch()?;
    // Once caught, a file size limit fails the write, and the rows are not lost with the process.
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
    cpucache_sampler::raise_limits();
    let mut source =
        ProcessSource::attach(pid, args.children, args.counters.add_to(Request::default()))?;

    let mut runner =
        Runner::every(args.interval_ms.unwrap_or(args.interval)).stop_on(interrupt.as_fd());
    if let Some(duration) = args.duration_ms.or(args.duration) {
        runner = runner.during(duration);
    }
    if args.delta {
        runner = runner.deltas();
    }
    if args.csv_log {
        runner = runner.sink(csv_sink(&args, pid)?);
    }
    if args.json {
        runner = runner.sink(JsonSink::new(interrupt.stdout()));
    } else if args.terminal_log || !args.csv_log {
        runner = runner.sink(TerminalSink::new(interrupt.stdout()));
    }
    tracing::info!("following process {pid}");
    let ending = runner.run(&mut source).map_err(anyhow::Error::from_boxed)?;
    tracing::info!("stopped: {ending}");
    Ok(ExitCode::SUCCESS)
}

fn csv_sink(args: &Args, pid: u32) -> anyhow::Result<CsvSink> {
    let by_time = || format!("{}_{pid}.csv", jiff::Zoned::now().strftime("%Y%m%dT%H%M%S"),);
    let path = args
        .csv_path
        .join(args.csv_filename.clone().unwrap_or_else(by_time));
    std::fs::create_dir_all(&args.csv_path)
        .with_context(|| format!("cannot make the directory {}", args.csv_path.display()))?;
    let sink = CsvSink::create(
        &path,
        NonZeroUsize::try_from(args.csv_flush_samples as usize)?,
    )?;
    tracing::info!("writing {}", path.display());
    Ok(sink)
}

fn interval(text: &str) -> Result<Duration, String> {
    match super::parse_time(text)? {
        time if time < Duration::from_millis(1) => Err("it must be at least 1ms".into()),
        time => Ok(time),
    }
}

fn milliseconds(text: &str) -> Result<Duration, String> {
    let is_bare = text.parse::<f64>().is_ok();
    interval(&format!("{text}{}", if is_bare { "ms" } else { "" }))
}

fn file_name(text: &str) -> Result<String, &'static str> {
    if text.contains('/') || matches!(text, "" | "." | "..") {
        return Err("expected a file's name alone; its directory goes in --csv-path");
    }
    Ok(text.to_owned())
}
