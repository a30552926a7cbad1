//! The configuration file. Whatever is refused is refused with its line.

mod counters;
mod pattern;
mod reach;
mod targets;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use cpucache_pmu::machine::parse_cpu_list;
use cpucache_sampler::Settings;

use crate::duration::DAY;
use crate::otlp;
use crate::yaml::{self, Fault, Node};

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
pub const MAX_SERIES_LIMIT: usize = 1_000_000;

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub sampler: Settings,
    pub otlp: Option<otlp::Config>,
}

/// With no file, every process is followed.
pub fn load(path: Option<&Path>) -> anyhow::Result<Config> {
    let Some(path) = path else {
        return Ok(Config::default());
    };
    // More likely a save in progress than a wish to follow everything.
    yaml::read(path, interpret)?.with_context(|| {
        format!(
            "{}: the file is empty; add `targets`, or leave out --config to follow everything",
            path.display()
        )
    })
}

fn interpret(root: &Node) -> Result<Config, Fault> {
    let fields = root.fields(&KEYS)?;
    let mut settings = Settings {
        counters: counters::read(&fields)?,
        ..Settings::default()
    };
    fields.read("targets", &mut settings.rules, targets::read)?;
    fields.read("max_processes", &mut settings.max_processes, |limit| {
        limit.whole_number(0..=MAX_SERIES_LIMIT)
    })?;
    fields.read("max_targets", &mut settings.max_targets, |limit| {
        limit.whole_number(0..=MAX_SERIES_LIMIT)
    })?;
    fields.read("keep_exited", &mut settings.keep_exited, |time| {
        time.duration(Duration::ZERO..=DAY)
    })?;
    fields.read(
        "overhead_budget",
        &mut settings.overhead_budget,
        Node::share,
    )?;
    fields.read("exclude_cpus", &mut settings.exclude_cpus, cpus)?;
    Ok(Config {
        sampler: settings,
        otlp: fields.optional("otlp", otlp::Config::read)?,
    })
}

fn cpus(list: &Node) -> Result<Vec<u32>, Fault> {
    let ranges: Vec<_> = list
        .items()
        .iter()
        .map(Node::word)
        .collect::<Result<_, _>>()?;
    parse_cpu_list(&ranges.join(",")).map_err(|error| list.fault(error))
}
