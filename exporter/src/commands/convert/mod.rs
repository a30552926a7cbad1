//! `cpucache convert`: the configuration that groups processes as a process-exporter one does.

mod name;
mod pattern;
mod target;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::ValueHint;
use cpucache_sampler::{Rule, Template};
use cpucache_text::printable;
use target::{Entry, Target};

use crate::config::{self, Compiler, Coverage};
use crate::logging;
use crate::yaml::{self, Entries, Fault, Key, Listed};

const ARGV0_NOTE: &str = "\
# argv[0] is taken to end at the first space of the command line. A process that has a space in its own, such as
# `nginx: worker process`, is matched and named by the first word.
";

/// Turn a process-exporter configuration into one for `serve`
///
/// It prints the new file. Whatever has no equal is named in a comment there, and on standard error.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cpucache convert process-exporter.yaml > config.yaml
  cpucache convert process-exporter.yaml --threads > config.yaml")]
pub struct Args {
    /// The file that process-exporter reads with -config.path
    #[arg(value_hint = ValueHint::FilePath)]
    file: PathBuf,

    /// Give each target series by thread name too, as process-exporter does unless it runs with -threads=false
    #[arg(long)]
    threads: bool,

    /// Leave out descendants that match no entry, as process-exporter does with -children=false
    #[arg(long)]
    no_children: bool,
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct File {
    process_names: Key<Entries<Entry>>,
}

impl Listed for Entry {
    const KEY: &str = "process_names";
}

/// The new file, and what it could not carry over.
#[derive(Default)]
struct Conversion {
    entries: String,
    targets: usize,
    uses_argv0: bool,
    notes: Vec<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let path = args.file.display();
    let conversion =
        yaml::read(&args.file, |file| Conversion::of(file, &args))?.unwrap_or_default();
    for note in &conversion.notes {
        logging::tell(format_args!(
            "warning: {}: {note}",
            printable(&path.to_string())
        ));
    }
    let text = conversion.into_text().with_context(|| path.to_string())?;
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

impl Conversion {
    fn of(file: File, args: &Args) -> Result<Self, Fault> {
        let mut conversion = Self::default();
        let mut compiler = Compiler::default();
        let mut earlier: Vec<Coverage> = Vec::new();
        for mut entry in file
            .process_names
            .0
            .into_iter()
            .flat_map(|entries| entries.0.value)
        {
            let mut target = Target::convert(std::mem::take(&mut entry.value))?
                .ok_or_else(|| Fault::at(&entry, "this entry has no `comm`, `exe` or `cmdline`"))?;
            let patterns = target.cmdline.iter().map(|source| compiler.compile(source));
            let coverage = Coverage::of(&Rule {
                comm: target.comm.clone(),
                cmdline: patterns
                    .collect::<Result<_, _>>()
                    .map_err(|cause| Fault::at(&entry, cause))?,
                ..Rule::named(Template::fixed(""))
            });
            let is_reachable =
                !target.matches_nothing && !earlier.iter().any(|other| other.covers(&coverage));
            if !is_reachable {
                target.notes.push("this entry can match no process, or none that an earlier one leaves, and is left out".into());
            }
            for note in &target.notes {
                let note = printable(note);
                conversion.entries += &format!("  # Not carried over: {note}.\n");
                conversion
                    .notes
                    .push(format!("line {}: {note}", entry.referenced.line()));
            }
            if is_reachable {
                earlier.push(coverage);
                conversion.add(&target, args);
            }
        }
        Ok(conversion)
    }

    fn add(&mut self, target: &Target, args: &Args) {
        let quote = |text: &String| format!("'{}'", text.replace('\'', "''"));
        let mut lines = vec![format!("name: {}", quote(&target.name))];
        for (key, values) in [("comm", &target.comm), ("cmdline", &target.cmdline)] {
            lines.extend((!values.is_empty()).then(|| format!("{key}:")));
            lines.extend(values.iter().map(|value| format!("  - {}", quote(value))));
        }
        lines.push(format!("per_process: {}", target.per_process));
        lines.extend(args.threads.then(|| "per_thread: true".into()));
        lines.extend(args.no_children.then(|| "children: false".into()));
        self.entries += &format!("  - {}\n", lines.join("\n    "));
        self.targets += 1;
        self.uses_argv0 |= target.uses_argv0;
    }

    fn into_text(self) -> anyhow::Result<String> {
        ensure!(
            self.targets > 0,
            "there is nothing to convert under `process_names`, where process-exporter's entries are"
        );
        let argv0_note = if self.uses_argv0 { ARGV0_NOTE } else { "" };
        let text = format!(
            "# Converted from a process-exporter configuration.\n{argv0_note}targets:\n{}",
            self.entries
        );
        config::parse(text.as_bytes()).with_context(|| {
            format!("`serve` would refuse the converted file, which is\n{text}")
        })?;
        Ok(text)
    }
}
