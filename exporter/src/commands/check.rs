//! `cpucache check`: validates a configuration, and shows what it would follow here.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

use anstyle::Style;
use anyhow::Context;
use cpucache_pmu::Measure;
use cpucache_pmu::machine::Machine;
use cpucache_pmu::plan::{Plan, Request};
use cpucache_sampler::{Rule, Survey, pid_namespace_warning, survey};
use cpucache_text::printable;

use crate::{config, otlp};

const BOLD: Style = Style::new().bold();

/// Validate a configuration, and list the running processes that each target matches
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cpucache check --config config.yaml
  cpucache check --config config.yaml --quiet && systemctl reload cpucache")]
pub struct Args {
    /// The configuration file
    #[arg(long, short, value_name = "FILE")]
    config: PathBuf,
    /// Only validate: print nothing if the file is good
    #[arg(long, short)]
    quiet: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config::Config {
        sampler: settings,
        otlp,
        ..
    } = config::load(Some(&args.config))?;
    otlp::Settings::resolve(otlp.as_ref())?;
    for (index, rule) in settings.rules.iter().enumerate() {
        rule.check_values()
            .with_context(|| format!("{}: targets[{index}]", args.config.display()))?;
    }
    if !args.quiet {
        let mut out = BufWriter::new(anstream::stdout().lock());
        writeln!(out, "{} is valid", args.config.display())?;
        write_matches(&mut out, &settings.rules, survey(&settings.rules)?)?;
        write_absent_events(&mut out, &settings.counters)?;
        out.flush()?;
    }
    Ok(ExitCode::SUCCESS)
}

fn write_matches(out: &mut impl Write, rules: &[Rule], mut survey: Survey) -> io::Result<()> {
    survey
        .processes
        .retain(|process| process.pid != std::process::id());
    survey
        .processes
        .sort_by_key(|process| (process.rule, process.target.clone()));
    let mut targets = survey
        .processes
        .chunk_by(|a, b| (a.rule, &a.target) == (b.rule, &b.target))
        .peekable();
    for (index, rule) in rules.iter().enumerate() {
        if targets
            .peek()
            .is_none_or(|processes| processes[0].rule != index)
        {
            let why = if rule.needs_pods() {
                "pods are known only to `serve`"
            } else {
                "no running process"
            };
            writeln!(
                out,
                "\n{BOLD}{}{BOLD:#}: {why}",
                printable(&rule.name.to_string())
            )?;
        }
        while let Some(processes) = targets.next_if(|processes| processes[0].rule == index) {
            writeln!(
                out,
                "\n{BOLD}{}{BOLD:#}: {}",
                printable(&processes[0].target),
                counted(processes.len())
            )?;
            for process in processes {
                let note = if process.inherited {
                    "  (descendant)"
                } else {
                    ""
                };
                writeln!(
                    out,
                    "  {:>7}  {}{note}",
                    process.pid,
                    printable(&process.comm)
                )?;
            }
        }
        for name in &rule.exe {
            if let Some(real) = survey
                .executables
                .get(name)
                .cloned()
                .or_else(|| real_name(name))
            {
                let hint = format!("`{name}` is a link to `{real}`, which is what `exe` sees");
                writeln!(out, "  {}", printable(&hint))?;
            }
        }
    }
    if survey.hides_cgroups {
        writeln!(
            out,
            "\nThis cgroup namespace hides the start of each cgroup's path, so `serve` may match more."
        )?;
    }
    if let Some(warning) = pid_namespace_warning() {
        writeln!(out, "\nNote: {warning}.")?;
    }
    if survey.hidden_executables > 0 {
        let hidden = counted(survey.hidden_executables);
        writeln!(
            out,
            "\n`exe` was not tried on {hidden}, for lack of permission. `serve` needs none for that."
        )?;
    }
    Ok(())
}

/// The name of the file behind a command on the PATH, if it is another: `python3.11` for `python3`.
fn real_name(command: &str) -> Option<String> {
    let file = env::split_paths(&env::var_os("PATH")?)
        .find_map(|folder| fs::canonicalize(folder.join(command)).ok())?;
    let real = file.file_name()?.to_str()?;
    (!command.contains('/') && real != command).then(|| real.to_owned())
}

fn counted(processes: usize) -> String {
    format!(
        "{processes} process{}",
        if processes == 1 { "" } else { "es" }
    )
}

/// A file may be meant for other machines, so an event that this one lacks is no error.
fn write_absent_events(out: &mut impl Write, request: &Request) -> anyhow::Result<()> {
    let mut by_advice: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for planned in Plan::new(&Machine::detect(), request)?.measures() {
        let configured = match planned.measure {
            Measure::Reads(level, kind) => request.cache_events.contains_key(&(level, kind)),
            ref other => matches!(other, Measure::Event(_)),
        };
        if let (true, Err(unavailable)) = (configured, &planned.slot) {
            by_advice
                .entry(unavailable.advice.clone())
                .or_default()
                .push(planned.measure.to_string());
        }
    }
    for (advice, measures) in by_advice {
        writeln!(out, "\nNot counted here: {}. {advice}", measures.join(", "))?;
    }
    Ok(())
}
