//! `cpucache stat`: the cache hierarchy of one command, process or cgroup.

mod baseline;
mod comparison;
mod destination;
mod noise;
mod runs;
#[cfg(test)]
mod tests;
mod threads;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use baseline::Results;
use clap::{ValueHint, value_parser};
use comparison::{Comparison, Gate, Outcome};
use cpucache_pmu::Scope;
use cpucache_pmu::count::{Builder, Counters};
use cpucache_pmu::metric::Report;
use cpucache_pmu::plan::Request;
use destination::Destination;
use runs::Ending;
use threads::{ByThread, Thread, ThreadMeter};

use super::child::{self, StartError};
use super::counter_args::CounterArgs;
use super::measurement::{self, Measurement, Summary};
use super::subject::{Subject, SubjectArgs};
use super::time_split::TimeSplit;
use super::{GATE_FAILED, GATE_NOT_MEASURED};
use crate::logging;

/// Print the cache hierarchy of one command, process or cgroup
///
/// It counts all threads and children, needs no root for your own processes, and exits with the command's status. A
/// command keeps standard output to itself, so its report goes to standard error unless --output says otherwise.
#[derive(clap::Args)]
#[command(
    override_usage = "cpucache stat [OPTIONS] -- <COMMAND>...\n       cpucache stat [OPTIONS] --pid <PID>\n       \
        cpucache stat [OPTIONS] --cgroup <CGROUP>",
    after_help = "\
Examples:
  cpucache stat -- sort big.txt -o /dev/null
  cpucache stat --per 1000000 --repeat 5 -- ./router --packets 1000000
  cpucache stat -p 4242 --duration 10s
  sudo cpucache stat --cgroup /system.slice/nginx.service --duration 10s
  sudo cpucache stat --per-thread -- java -jar app.jar
  cpucache stat --repeat 5 --json -o old.json -- ./bench
  cpucache stat --repeat 5 --baseline old.json --fail-above 5% -- ./bench"
)]
pub struct Args {
    #[command(flatten)]
    subject: SubjectArgs,

    /// With --pid or --cgroup: stop after this long, such as 500ms or 10s [default: at its exit, or Ctrl-C]
    #[arg(short, long, value_name = "TIME", conflicts_with = "command", value_parser = super::parse_time)]
    duration: Option<Duration>,

    /// Divide counts and times by this many units of work, such as packets or requests
    #[arg(long, value_name = "N", value_parser = units_of_work)]
    per: Option<f64>,

    /// Run the command this many times, and print means and their spread. A run that fails is the last
    #[arg(short, long, value_name = "N", default_value_t = 1, conflicts_with_all = ["pid", "cgroup"],
        value_parser = value_parser!(u32).range(1..=100_000))]
    repeat: u32,

    /// Also count by thread name, with threads that have ended. Needs root, or CAP_BPF and CAP_PERFMON
    #[arg(long, conflicts_with_all = ["repeat", "baseline", "only"])]
    per_thread: bool,

    /// Compare with this file, which an earlier `stat --json -o FILE` wrote
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    baseline: Option<PathBuf>,

    /// Exit with 3 if a counter or the elapsed time rose by more than this and beyond the noise, and with 4 if they
    /// could not be compared
    #[arg(long, value_name = "PERCENT", requires = "baseline", value_parser = percentage)]
    fail_above: Option<f64>,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Write the report to this file, or with `-` to standard output
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,

    #[command(flatten)]
    counters: CounterArgs,

    /// Count only the events given with -e, which leaves them the whole PMU
    #[arg(long, requires = "events")]
    only: bool,
}

/// All that `stat` prints.
#[derive(serde::Serialize)]
struct Output {
    command: Option<Vec<String>>,
    pid: Option<u32>,
    cgroup: Option<String>,
    #[serde(flatten)]
    report: Report,
    time_split: Option<TimeSplit>,
    threads: Option<Vec<Thread>>,
    comparison: Option<Comparison>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match measure_and_report(&args) {
        Err(error) if args.fail_above.is_some() && !error.is::<StartError>() => {
            crate::cli::tell_error(&error);
            Ok(ExitCode::from(GATE_NOT_MEASURED))
        }
        outcome => outcome,
    }
}

fn measure_and_report(args: &Args) -> anyhow::Result<ExitCode> {
    let subject = args.subject.resolve()?;
    let baseline = args.baseline.as_deref().map(Results::read).transpose()?;
    if let Some(baseline) = &baseline {
        ensure!(
            baseline.per.is_some() == args.per.is_some(),
            "give --per to both this run and the baseline's, or to neither"
        );
    }
    let destination = Destination::open(args.output.as_deref(), &subject)?;
    let (mut output, ending) = if args.per_thread {
        count_by_thread(args, &subject)?
    } else {
        count(args, &subject)?
    };
    if let Some(units) = args.per {
        output.report = output.report.per(units);
        output
            .threads
            .iter_mut()
            .flatten()
            .for_each(|thread| thread.divide(units));
    }
    if let Some(baseline) = &baseline {
        // A command that was cut short did less work, and would pass for faster.
        let gate = gate(args).filter(|_| ending.is_complete);
        output.comparison = Some(Comparison::new(
            baseline,
            &Results::of(&output.report)?,
            gate.as_ref(),
        ));
    }
    let text = if args.json {
        serde_json::to_string(&output)? + "\n"
    } else {
        output.to_text(&subject, args)
    };
    let shows_verdict = !args.json && !matches!(destination, Destination::File(_));
    // A reader that has left does not make a failed command succeed.
    if let Err(error) = destination.write(&text)
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        return Err(error).context("cannot write the report");
    }
    if let Some(status) = ending.status.filter(|status| !status.success()) {
        return Ok(child::exit_code(status));
    }
    ensure!(
        args.fail_above.is_none() || ending.is_complete,
        "the run was interrupted, so the gate did not judge it"
    );
    let Some(comparison) = &output.comparison else {
        return Ok(ExitCode::SUCCESS);
    };
    if !shows_verdict && let Some(verdict) = comparison.verdict() {
        logging::tell(verdict);
    }
    Ok(match comparison.gate {
        None | Some(Outcome::Passed) => ExitCode::SUCCESS,
        Some(Outcome::Failed) => GATE_FAILED.into(),
        Some(Outcome::NotMeasured) => GATE_NOT_MEASURED.into(),
    })
}

fn count(args: &Args, subject: &Subject) -> anyhow::Result<(Output, Ending)> {
    let builder = builder(args);
    let start = |scope: &Scope| Measurement::start(builder.clone(), scope);
    let (runs, ending) = runs::measure(subject, args.repeat, args.duration, start)?;
    let Summary { report, time_split } =
        measurement::summarise(&runs, args.counters.include_kernel);
    Ok((Output::new(subject, report, time_split), ending))
}

fn count_by_thread(args: &Args, subject: &Subject) -> anyhow::Result<(Output, Ending)> {
    let start = |scope: &Scope| ThreadMeter::start(args.counters.add_to(Request::default()), scope);
    let (mut runs, ending) = runs::measure(subject, 1, args.duration, start)?;
    let ByThread { report, threads } = runs.pop().context("nothing was counted")?;
    // The sampler does not tell user time from kernel time.
    let time_split = measurement::split_time(&report, 1.0);
    Ok((
        Output {
            threads: Some(threads),
            ..Output::new(subject, report, time_split)
        },
        ending,
    ))
}

fn builder(args: &Args) -> Builder {
    let usual = if args.only {
        Counters::builder()
    } else {
        measurement::usual_counters()
    };
    usual
        .events(args.counters.events())
        .request(args.counters.add_to(Request::default()))
}

fn gate(args: &Args) -> Option<Gate> {
    Some(Gate {
        limit: args.fail_above?,
        named: args.counters.events().map(str::to_owned).collect(),
        includes_elapsed: !args.only,
    })
}

impl Output {
    fn new(subject: &Subject, report: Report, time_split: Option<TimeSplit>) -> Self {
        let mut output = Self {
            command: None,
            pid: None,
            cgroup: None,
            report,
            time_split,
            threads: None,
            comparison: None,
        };
        match subject {
            Subject::Command(words) => {
                output.command = Some(
                    words
                        .iter()
                        .map(|word| word.display().to_string())
                        .collect(),
                )
            }
            Subject::Process(pid) => output.pid = Some(*pid),
            Subject::Cgroup(folder) => output.cgroup = Some(folder.display().to_string()),
        }
        output
    }

    fn to_text(&self, subject: &Subject, args: &Args) -> String {
        let mut parts = vec![format!("Counts for {subject}\n"), self.report.to_string()];
        if let Some(threads) = &self.threads {
            let events = args.counters.add_to(Request::default()).events;
            parts.push(threads::table(threads, &events, args.per.is_some()).to_string());
        }
        parts.extend(self.time_split.map(|split| format!("{split}\n")));
        parts.extend(
            self.comparison
                .as_ref()
                .map(|comparison| format!("Against the baseline\n\n{comparison}")),
        );
        parts.join("\n")
    }
}

fn units_of_work(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|units: &f64| (1e-9..=1e18).contains(units))
        .ok_or("expected a number above 0, such as 1e6")
}

/// A share. Without its sign, `0.05` could mean either 5% or 0.05%.
fn percentage(text: &str) -> Result<f64, &'static str> {
    let (number, has_sign) = text
        .trim()
        .strip_suffix('%')
        .map_or((text, false), |number| (number, true));
    match number.trim().parse::<f64>() {
        Ok(percent) if !has_sign && 0.0 < percent && percent < 1.0 => {
            Err("write the sign, as in 0.5% or 50%")
        }
        Ok(percent) if (0.0..=1e6).contains(&percent) => Ok(percent / 100.0),
        _ => Err("expected a percentage, such as 5%"),
    }
}
