//! The configuration file. Whatever is refused is refused with its line.

mod counters;
mod document;
pub mod file;
mod pattern;
mod reach;
mod targets;
#[cfg(test)]
mod tests;
mod value;

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use cpucache_pmu::machine::parse_cpu_list;
use cpucache_sampler::Settings;
use serde::Deserialize;

use self::document::{Fault, Node};
use self::file::YamlFile;
use crate::otlp;

const KEYS: [&str; 10] = [
    "targets",
    "include_kernel",
    "events",
    "cache_events",
    "max_processes",
    "max_targets",
    "keep_exited",
    "overhead_budget",
    "exclude_cpus",
    "otlp",
];
const MAX_SERIES_LIMIT: usize = 1_000_000;
const MAX_KEEP_EXITED: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub sampler: Settings,
    pub otlp: Option<otlp::Config>,
}

/// With no file, every process is followed.
pub fn load(path: Option<&Path>) -> anyhow::Result<Config> {
    path.map_or(Ok(Config::default()), |path| file::read(path, parse))
}

fn parse(file: &YamlFile) -> anyhow::Result<Config> {
    #[derive(Deserialize)]
    struct Typed {
        otlp: Option<otlp::Config>,
    }
    // More likely a save in progress than a wish to follow everything.
    let root = file.root().context("the file is empty; add `targets`, or leave out --config to follow everything")?;
    let sampler = settings(root).map_err(|fault| file.explain(fault))?;
    Ok(Config { sampler, otlp: file.deserialize::<Typed>()?.and_then(|typed| typed.otlp) })
}

fn settings(root: &Node) -> Result<Settings, Fault> {
    let fields = root.fields(&KEYS)?;
    let mut settings = Settings { counters: counters::read(&fields)?, ..Settings::default() };
    fields.read("targets", &mut settings.rules, targets::read)?;
    fields.read("max_processes", &mut settings.max_processes, |limit| limit.whole_number(0..=MAX_SERIES_LIMIT))?;
    fields.read("max_targets", &mut settings.max_targets, |limit| limit.whole_number(0..=MAX_SERIES_LIMIT))?;
    fields.read("keep_exited", &mut settings.keep_exited, |time| time.duration(MAX_KEEP_EXITED))?;
    fields.read("overhead_budget", &mut settings.overhead_budget, Node::share)?;
    fields.read("exclude_cpus", &mut settings.exclude_cpus, cpus)?;
    Ok(settings)
}

fn cpus(list: &Node) -> Result<Vec<u32>, Fault> {
    let ranges: Vec<_> = list.items().iter().map(Node::word).collect::<Result<_, _>>()?;
    parse_cpu_list(&ranges.join(",")).map_err(|error| list.fault(error))
}
