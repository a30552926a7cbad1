//! `cpucache profile`: arguments for a source, some sinks and the runner.

use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::{ValueHint, value_parser};
use cpucache_pmu::plan::Request;
use cpucache_sampler::run::{CsvSink, JsonSink, ProcessSource, Runner, TerminalSink};

use super::counter_args::CounterArgs;
use super::interrupt::Interrupt;

/// Print one process's counts at intervals, to the terminal or a CSV file
///
/// Counts start at zero, and cover all the process's threads. It runs until the duration ends, the process exits or
/// Ctrl-C is pressed, and the last row holds the final totals. It needs root, or CAP_BPF and CAP_PERFMON.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo cpucache profile 4242 1000                 A row a second, until Ctrl-C
  sudo cpucache profile --delta 4242 100 5000     Each 100 ms by itself, for 5 s
  sudo cpucache profile --csv-log --terminal-log --csv-path runs 4242 10
  sudo cpucache profile --json 4242 1000 | jq .llc_read_misses

CACHE_PROFILER_LOG_LEVEL sets the log level: debug, info, warning or error.")]
pub struct Args {
    /// The process to follow
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pid: u32,

    /// Milliseconds between rows
    #[arg(value_parser = value_parser!(u64).range(1..))]
    interval_ms: u64,

    /// Milliseconds after which to stop [default: no limit]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    duration_ms: Option<u64>,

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
    let interrupt = Interrupt::catch()?;
    // Once caught, a file size limit fails the write, and the rows are not lost with the process.
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
    let mut source = ProcessSource::attach(
        args.pid,
        args.children,
        args.counters.add_to(Request::default()),
    )?;

    let mut runner =
        Runner::every(Duration::from_millis(args.interval_ms)).stop_on(interrupt.as_fd());
    if let Some(milliseconds) = args.duration_ms {
        runner = runner.during(Duration::from_millis(milliseconds));
    }
    if args.delta {
        runner = runner.deltas();
    }
    if args.csv_log {
        runner = runner.sink(csv_sink(&args)?);
    }
    if args.json {
        runner = runner.sink(JsonSink::new(interrupt.stdout()));
    } else if args.terminal_log || !args.csv_log {
        runner = runner.sink(TerminalSink::new(interrupt.stdout()));
    }
    tracing::info!("following process {}", args.pid);
    let ending = runner.run(&mut source).map_err(anyhow::Error::from_boxed)?;
    tracing::info!("stopped: {ending}");
    Ok(ExitCode::SUCCESS)
}

fn csv_sink(args: &Args) -> anyhow::Result<CsvSink> {
    let by_time = || {
        format!(
            "{}_{}.csv",
            jiff::Zoned::now().strftime("%Y%m%dT%H%M%S"),
            args.pid
        )
    };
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

fn file_name(text: &str) -> Result<String, &'static str> {
    if text.contains('/') || matches!(text, "" | "." | "..") {
        return Err("expected a file's name alone; its directory goes in --csv-path");
    }
    Ok(text.to_owned())
}
