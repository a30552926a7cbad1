//! Which functions changed between two runs.

use std::collections::BTreeMap;
use std::io::Read;

use serde::{Deserialize, Serialize};

use crate::profile::{Metric, Weight};
use crate::ranking::{FORMAT_VERSION, Function, Ranking};

/// A million functions fit in this.
const MAX_BYTES: u64 = 256 << 20;
/// A change must exceed this many standard errors. Chance does that to one function in 370.
const STANDARD_ERRORS: f64 = 3.0;

/// An earlier [`Ranking`], read from its JSON.
#[derive(Debug, Deserialize)]
pub struct Baseline {
    version: u32,
    #[serde(flatten)]
    metric: Metric,
    seconds: f64,
    whole_run: bool,
    total: Weight,
    functions: Vec<Function>,
}

/// Why there is no comparison.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BaselineError {
    /// It could not be read.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// It is past the limit on size.
    #[error("it is over 256 MiB")]
    TooLarge,
    /// It is some other file.
    #[error("it is not the output of `cpucache hotspots --json`: {0}")]
    NotARanking(serde_json::Error),
    /// A later release wrote it.
    #[error("it has version {0}, and this release reads version {FORMAT_VERSION}")]
    Version(u32),
    /// The two runs measured different things.
    #[error("it is of `{before}`, and this run is of `{now}`")]
    OtherEvent {
        /// The baseline's event.
        before: String,
        /// This run's.
        now: String,
    },
}

/// The functions whose counts differ by more than sampling explains.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    /// Whether the counts are for each second. They are totals only if both runs were whole.
    pub per_second: bool,
    /// The baseline's total.
    pub before: u64,
    /// This run's.
    pub now: u64,
    /// The largest change first.
    pub functions: Vec<ChangedFunction>,
}

/// One row of a [`Comparison`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ChangedFunction {
    /// Its name. Modules are ignored, since two builds seldom have one path.
    pub function: String,
    /// Its count in the baseline.
    pub before: u64,
    /// Its count now.
    pub now: u64,
}

impl Baseline {
    /// Reads what `cpucache hotspots --json` printed.
    pub fn read(input: impl Read) -> Result<Self, BaselineError> {
        let mut json = Vec::new();
        if input.take(MAX_BYTES + 1).read_to_end(&mut json)? as u64 > MAX_BYTES {
            return Err(BaselineError::TooLarge);
        }
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json);
        let baseline: Self = serde_json::from_slice(json).map_err(BaselineError::NotARanking)?;
        if baseline.version != FORMAT_VERSION {
            return Err(BaselineError::Version(baseline.version));
        }
        Ok(baseline)
    }

    /// Fails unless a run that measures `metric` can be compared with this.
    pub fn check(&self, metric: &Metric) -> Result<(), BaselineError> {
        if self.metric.event.eq_ignore_ascii_case(&metric.event) {
            return Ok(());
        }
        Err(BaselineError::OtherEvent {
            before: self.metric.event.clone(),
            now: metric.event.clone(),
        })
    }

    /// Compares a later run with this one.
    pub fn compare(&self, now: &Ranking) -> Result<Comparison, BaselineError> {
        self.check(&now.metric)?;
        let per_second = !(self.whole_run && now.whole_run);
        let scales = [self.seconds, now.seconds].map(|seconds| {
            if per_second && seconds > 0.0 {
                1.0 / seconds
            } else {
                1.0
            }
        });
        let scaled = |run: usize, weight: Weight| weight.count as f64 * scales[run];

        let mut by_name = BTreeMap::<&str, [Weight; 2]>::new();
        for (run, functions) in [&self.functions, &now.functions].into_iter().enumerate() {
            for function in functions {
                by_name.entry(&function.function).or_default()[run] += function.weight;
            }
        }
        let mut functions = Vec::new();
        for (name, weights) in by_name {
            let [before, now] = [0, 1].map(|run| scaled(run, weights[run]));
            // The number of samples is a Poisson variable, so a count from n of them has the variance count² / n.
            let variance = before.powi(2) / weights[0].samples.max(1) as f64
                + now.powi(2) / weights[1].samples.max(1) as f64;
            if (now - before).abs() > STANDARD_ERRORS * variance.sqrt() {
                functions.push(ChangedFunction {
                    function: name.to_owned(),
                    before: before as u64,
                    now: now as u64,
                });
            }
        }
        functions.sort_by_key(|it| std::cmp::Reverse(it.now.abs_diff(it.before)));
        Ok(Comparison {
            per_second,
            before: scaled(0, self.total) as u64,
            now: scaled(1, now.total) as u64,
            functions,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Profile;

    fn ranking(stacks: &[(&str, u64)]) -> Ranking {
        Ranking::new(&Profile::example(stacks), 0)
    }

    fn stored(ranking: &Ranking) -> Baseline {
        Baseline::read(&*serde_json::to_vec(ranking).unwrap()).unwrap()
    }

    fn changes(baseline: &Baseline, now: &Ranking) -> Vec<String> {
        let functions = baseline.compare(now).unwrap().functions.into_iter();
        functions
            .map(|it| format!("{} {} {}", it.function, it.before, it.now))
            .collect()
    }

    #[test]
    fn only_changes_beyond_the_sampling_error_are_listed() {
        let before = ranking(&[("same", 10_000), ("gone", 5000), ("worse", 10_000)]);
        let now = ranking(&[("same", 12_000), ("rare", 300), ("worse", 30_000)]);
        assert_eq!(
            changes(&stored(&before), &now),
            ["worse 10000 30000", "gone 5000 0"]
        );
    }

    #[test]
    fn runs_that_were_cut_short_are_compared_by_rate() {
        let before = ranking(&[("steady", 100_000)]);
        let mut now = ranking(&[("steady", 300_000)]);
        now.seconds = 3.0;
        assert_eq!(changes(&stored(&before), &now).len(), 1);
        now.whole_run = false;
        assert!(changes(&stored(&before), &now).is_empty());
    }

    #[test]
    fn version_1_opens_and_other_files_are_refused() {
        let file = r#"{"version": 1, "event": "llc_miss", "unit": "events", "seconds": 1.0, "whole_run": true,
            "total": {"count": 9000, "samples": 90}, "functions": [{"function": "walk", "module": "/bin/app",
            "count": 9000, "samples": 90, "share": 1.0, "with_callees": 9000}]}"#;
        let read = |text: &str| Baseline::read(text.as_bytes());
        let now = ranking(&[]);
        let with_mark = read(&format!("\u{feff}{file}\r\n")).unwrap();
        assert_eq!(changes(&with_mark, &now), ["walk 9000 0"]);

        let error = |text: &str| read(text).and_then(|it| it.compare(&now)).unwrap_err();
        let newer = file.replace(r#""version": 1"#, r#""version": 2"#);
        assert!(matches!(error(&newer), BaselineError::Version(2)));
        assert!(matches!(error("{}"), BaselineError::NotARanking(_)));
        let other = file.replace("llc_miss", "cycles");
        assert!(matches!(error(&other), BaselineError::OtherEvent { .. }));
    }
}
