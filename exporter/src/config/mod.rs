//! The configuration file. Whatever is refused is refused with its line.

mod counters;
mod coverage;
mod pattern;
mod selectors;
mod targets;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
pub use coverage::Coverage;
use cpucache_pmu::machine::parse_cpu_list;
use cpucache_sampler::Settings;
pub use pattern::Compiler;
use serde::Deserialize;

use crate::duration::DAY;
use crate::otlp;
use crate::yaml::{self, Block, Entries, Fault, Flag, Key, List, Text};

pub const MAX_SERIES_LIMIT: usize = 1_000_000;

/// The configuration, checked and with its defaults.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub sampler: Settings,
    pub otlp: Option<otlp::Config>,
    /// Whether `/debug/pprof/profile` is served.
    pub profiling: bool,
}

/// The file as it is written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    targets: Key<Entries<targets::Entry>>,
    include_kernel: Key<Text>,
    counters: Key<List>,
    events: Key<List>,
    cache_events: Block<counters::CacheEvents>,
    max_processes: Key<Text>,
    max_targets: Key<Text>,
    keep_exited: Key<Text>,
    overhead_budget: Key<Text>,
    exclude_cpus: Key<List>,
    otlp: Block<otlp::Config>,
    profiling: Block<Profiling>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Profiling {
    enabled: Text,
}

/// With no file, every process is followed.
pub fn load(path: Option<&Path>) -> anyhow::Result<Config> {
    let Some(path) = path else {
        return Ok(Config::default());
    };
    // An empty file is more likely a save in progress than a request to follow everything.
    yaml::read(path, File::resolve)?.with_context(|| {
        format!(
            "{}: the file is empty; add `targets`, or leave out --config to follow everything",
            path.display()
        )
    })
}

/// Reads a configuration that is not in a file. `None` if it is empty.
pub fn parse(bytes: &[u8]) -> anyhow::Result<Option<Config>> {
    yaml::parse(bytes, File::resolve)
}

impl File {
    fn resolve(self) -> Result<Config, Fault> {
        let series_limit = |limit: &Text| limit.whole_number(0..=MAX_SERIES_LIMIT);
        let mut settings = Settings {
            counters: counters::read(&self)?,
            ..Settings::default()
        };
        self.targets.read(&mut settings.rules, targets::read)?;
        self.max_processes
            .read(&mut settings.max_processes, series_limit)?;
        self.max_targets
            .read(&mut settings.max_targets, series_limit)?;
        self.keep_exited.read(&mut settings.keep_exited, |time| {
            time.duration(Duration::ZERO..=DAY)
        })?;
        self.overhead_budget
            .read(&mut settings.overhead_budget, |text| text.parse(share))?;
        self.exclude_cpus.read(&mut settings.exclude_cpus, |list| {
            parse_cpu_list(&list.words()?.join(",")).map_err(|error| list.fault(error))
        })?;
        Ok(Config {
            sampler: settings,
            otlp: self.otlp.0,
            profiling: self
                .profiling
                .0
                .map_or(Ok(false), |keys| keys.enabled.flag())?,
        })
    }
}

/// A share above zero, or `None` for `off`.
fn share(word: &str) -> Result<Option<f64>, String> {
    let (digits, whole) = word
        .strip_suffix('%')
        .map_or((word, 1.0), |digits| (digits.trim_end(), 100.0));
    match digits.parse().map(|number: f64| number / whole) {
        Ok(share) if share > 0.0 && share <= 1.0 => Ok(Some(share)),
        _ if word.parse() == Ok(Flag(false)) => Ok(None),
        _ => Err(format!(
            "`{word}` is not `off`, or a share above 0 and up to 1, such as `0.02` or `2%`"
        )),
    }
}
