//! `cpucache hotspots`: which functions and lines miss the caches.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::Context;
use clap::value_parser;
use cpucache_hotspots::{
    Baseline, Collector, Comparison, Profile, Ranking, Session, Settings, read_recording,
};
use cpucache_pmu::Scope;
use cpucache_pmu::sample::Rate;
use cpucache_text::printable;

use super::parse_time;
use super::sampled::{Sampled, open_recording};
use super::subject::SubjectArgs;
use crate::logging::tell;

/// For what is running already. A command is sampled to its end.
const DEFAULT_DURATION: Duration = Duration::from_secs(10);

const EXAMPLES: &str = "\
Examples:
  cpucache hotspots -- ./bench                       The functions and lines with most LLC misses
  cpucache hotspots -e l1_miss -d 30 -p 4242         Another event, in a running process
  sudo cpucache hotspots -a --flamegraph all.svg     The whole machine, as a flame graph
  cpucache hotspots --json -- ./old > old.json
  cpucache hotspots --baseline old.json -- ./new     Which functions changed
  cpucache hotspots -i perf.data                     A recording of `perf record`";

/// Rank functions and source lines by their cache misses
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    subject: SubjectArgs,

    /// Everything on this machine. Needs root or CAP_PERFMON
    #[arg(short, long, group = "subject")]
    all: bool,

    /// Read a perf.data file, or with `-` a stream from `perf record -o -`
    #[arg(short, long, value_name = "FILE", group = "subject",
        conflicts_with_all = ["duration", "frequency", "period", "stack_bytes"])]
    input: Option<PathBuf>,

    /// What to sample: a name from `cpucache events` [default: llc_miss, or the timer if there is no PMU]
    #[arg(short, long)]
    event: Option<String>,

    /// Rank loads and stores by the time spent at them, even if there is a PMU
    #[arg(long, conflicts_with = "event")]
    timer: bool,

    /// How long to sample; a command is ended then [default: 10, or until the command ends]
    #[arg(short, long, value_name = "SECONDS", value_parser = parse_time)]
    duration: Option<Duration>,

    /// Samples in each second of CPU time
    #[arg(short = 'F', long, value_name = "HERTZ", default_value_t = Settings::FREQUENCY,
        value_parser = value_parser!(u64).range(1..=100_000))]
    frequency: u64,

    /// Take a sample at every so many events instead
    #[arg(long, value_name = "EVENTS", requires = "event", conflicts_with = "frequency",
        value_parser = value_parser!(u64).range(1..1 << 63))]
    period: Option<u64>,

    /// How much of the stack each sample copies. Raise it if call stacks end early
    #[arg(long, value_name = "BYTES", default_value_t = Settings::STACK_BYTES,
        value_parser = value_parser!(u16).range(64..=60_000))]
    stack_bytes: u16,

    /// How many functions and lines to list
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 10)]
    top: usize,

    /// Print JSON, with every function
    #[arg(long)]
    json: bool,

    /// Also list the functions that changed since this output of --json
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,

    /// Write folded stacks
    #[arg(long, value_name = "FILE")]
    folded: Option<PathBuf>,

    /// Write a gzipped profile for `go tool pprof`
    #[arg(long, value_name = "FILE")]
    pprof: Option<PathBuf>,

    /// Write a flame graph, as an SVG file for a browser
    #[arg(long, value_name = "FILE")]
    flamegraph: Option<PathBuf>,
}

type Format = fn(&Profile, &mut dyn Write) -> io::Result<()>;

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let baseline = args.baseline.as_deref().map(read_baseline).transpose()?;
    let formats: [(_, Format); 3] = [
        (&args.folded, |profile, out| profile.write_folded(out)),
        (&args.pprof, |profile, out| profile.write_pprof(out)),
        (&args.flamegraph, |profile, out| {
            profile.write_flame_graph(out)
        }),
    ];
    let mut files = Vec::new();
    for (path, format) in formats {
        if let Some(path) = path {
            files.push((OutputFile::open(path)?, format));
        }
    }

    let (collector, failure) = match &args.input {
        Some(path) => (read(&args, path)?, None),
        None => sample(&args, baseline.as_ref())?,
    };
    let (profile, ranking) = collector.finish(args.top);
    for (file, format) in files {
        file.write(&profile, format)?;
    }
    let comparison = baseline.map(|it| it.compare(&ranking)).transpose();
    let printed = print(&args, &ranking, &comparison.context(BAD_BASELINE)?);
    for warning in &ranking.warnings {
        tell(format_args!("warning: {}", printable(warning)));
    }
    if let Some(status) = failure {
        anyhow::bail!("the command failed ({status})");
    }
    Ok(printed.map(|()| ExitCode::SUCCESS)?)
}

const BAD_BASELINE: &str = "cannot compare with the baseline";

fn read_baseline(path: &Path) -> anyhow::Result<Baseline> {
    let context = || format!("cannot read the baseline `{}`", path.display());
    Baseline::read(File::open(path).with_context(context)?).with_context(context)
}

fn read(args: &Args, path: &Path) -> anyhow::Result<Collector> {
    let context = || format!("cannot read the recording `{}`", path.display());
    let file = open_recording(path).with_context(context)?;
    read_recording(file, args.event.as_deref(), args.timer).with_context(context)
}

/// Also gives the status of a command that failed.
fn sample(
    args: &Args,
    baseline: Option<&Baseline>,
) -> anyhow::Result<(Collector, Option<ExitStatus>)> {
    let mut sampled = if args.all {
        Sampled::attach(Scope::all_cpus()?)?
    } else {
        Sampled::prepare(&args.subject.resolve()?, args.json)?
    };
    let settings = Settings {
        event: args.event.clone(),
        timer: args.timer,
        rate: args
            .period
            .map_or(Rate::Frequency(args.frequency), Rate::Period),
        stack_bytes: args.stack_bytes,
        ..Settings::default()
    };
    let session = Session::open(&settings, &sampled.scope)?;
    let source = session.source();
    if let Some(baseline) = baseline {
        baseline
            .check(&source.sampling.metric)
            .context(BAD_BASELINE)?;
    }
    if let Some(reason) = &source.fallback_reason {
        tell(format_args!("Using the timer: {reason}"));
    }
    let is_command = matches!(sampled.scope, Scope::Command(_));
    let duration = args.duration.or((!is_command).then_some(DEFAULT_DURATION));
    let until = duration.map_or("until the command ends".into(), |it| {
        format!("for up to {} s", it.as_secs_f64())
    });
    tell(format_args!("Sampling {until}. Ctrl-C reports early."));

    sampled.release()?;
    let collector = session.record(duration.unwrap_or(Duration::MAX), || {
        sampled.is_interrupted()
    })?;
    Ok((collector, sampled.end()))
}

fn print(args: &Args, ranking: &Ranking, comparison: &Option<Comparison>) -> io::Result<()> {
    #[derive(serde::Serialize)]
    struct Json<'a> {
        #[serde(flatten)]
        ranking: &'a Ranking,
        #[serde(skip_serializing_if = "Option::is_none")]
        baseline: &'a Option<Comparison>,
    }

    let mut out = BufWriter::new(io::stdout().lock());
    if args.json {
        let baseline = comparison;
        serde_json::to_writer_pretty(&mut out, &Json { ranking, baseline })?;
        writeln!(out)?;
    } else {
        write!(out, "{}", ranking.table(args.top))?;
        if let Some(comparison) = comparison {
            write!(out, "\n{}", comparison.table(&ranking.metric, args.top))?;
        }
    }
    out.flush()
}

/// Opened before sampling, so that a bad path wastes no run, and emptied only after it, so that a failed run leaves
/// an earlier profile alone.
struct OutputFile<'a> {
    path: &'a Path,
    file: File,
}

impl<'a> OutputFile<'a> {
    fn open(path: &'a Path) -> anyhow::Result<Self> {
        let file = File::options().append(true).create(true).open(path);
        let file = file.with_context(|| format!("cannot write `{}`", path.display()))?;
        Ok(Self { path, file })
    }

    fn write(self, profile: &Profile, format: Format) -> anyhow::Result<()> {
        let write = || {
            if self.file.metadata()?.is_file() {
                self.file.set_len(0)?;
            }
            let mut out = BufWriter::new(&self.file);
            format(profile, &mut out)?;
            out.flush()
        };
        write().with_context(|| format!("cannot write `{}`", self.path.display()))
    }
}
