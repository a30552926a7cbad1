//! The samples of one scrape. Parsing is strict, so every test also checks that the output is valid.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeBounds;

use super::repeat::passes_when_repeated;

#[derive(Clone, Debug)]
pub struct Sample {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Sample {
    /// An absent label is empty, as in Prometheus.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    fn parse(line: &str) -> Option<Self> {
        let (series, value) = line.rsplit_once(' ')?;
        let (name, mut rest) = series.split_once('{').unwrap_or((series, "}"));
        let mut labels = BTreeMap::new();
        while rest != "}" {
            let (label, quoted) = rest.split_once("=\"")?;
            let mut characters = quoted.chars();
            let mut text = String::new();
            loop {
                text.push(match characters.next()? {
                    '"' => break,
                    '\\' => match characters.next()? {
                        'n' => '\n',
                        escaped @ ('"' | '\\') => escaped,
                        _ => return None,
                    },
                    plain => plain,
                });
            }
            (is_name(label) && labels.insert(label.to_owned(), text).is_none()).then_some(())?;
            rest = characters
                .as_str()
                .strip_prefix(',')
                .unwrap_or(characters.as_str());
        }
        let value = value.parse().ok().filter(|value: &f64| value.is_finite())?;
        is_name(name).then(|| Self {
            name: name.to_owned(),
            labels,
            value,
        })
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty()
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

pub struct Scrape {
    pub text: String,
    pub samples: Vec<Sample>,
}

impl Scrape {
    /// Panics at a malformed line, a value that is not finite, or a series that appears twice.
    pub fn parse(text: String) -> Self {
        let lines = text
            .split('\n')
            .filter(|line| !line.is_empty() && !line.starts_with('#'));
        let samples: Vec<_> = lines
            .map(|line| Sample::parse(line).unwrap_or_else(|| panic!("bad: {line}")))
            .collect();
        let mut seen = HashSet::new();
        for sample in &samples {
            assert!(
                seen.insert((&sample.name, &sample.labels)),
                "a series appears twice: {sample:?}"
            );
        }
        Self { text, samples }
    }

    /// The samples of this name that have at least these labels.
    pub fn select(&self, name: &str, labels: &[(&str, &str)]) -> Vec<&Sample> {
        let fits = |sample: &&Sample| {
            sample.name == name && labels.iter().all(|(key, it)| sample.label(key) == *it)
        };
        self.samples.iter().filter(fits).collect()
    }

    /// The value of the one series that fits, if there is one.
    #[track_caller]
    pub fn get(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let found = self.select(name, labels);
        assert!(found.len() <= 1, "several series fit: {found:?}");
        found.first().map(|sample| sample.value)
    }

    #[track_caller]
    pub fn value(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let Some(value) = self.get(name, labels) else {
            panic!("no {name} {labels:?} in:\n{}", self.excerpt(name))
        };
        value
    }

    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.select(name, labels)
            .iter()
            .map(|sample| sample.value)
            .sum()
    }

    /// The value of `cpucache_target_FAMILY`.
    #[track_caller]
    pub fn target(&self, family: &str, target: &str) -> f64 {
        self.value(&format!("cpucache_target_{family}"), &[("target", target)])
    }

    /// The value of `cpucache_process_FAMILY`.
    #[track_caller]
    pub fn process(&self, family: &str, pid: u32) -> f64 {
        self.value(
            &format!("cpucache_process_{family}"),
            &[("pid", &pid.to_string())],
        )
    }

    /// A target's page faults; none if there is no such target.
    pub fn faults(&self, target: &str) -> f64 {
        self.sum("cpucache_target_page_faults_total", &[("target", target)])
    }

    /// Asserts on page faults that came from this scrape.
    ///
    /// Some kernels fail to report a switch every second or so, and the slice that follows is then an estimate. That
    /// never widens the bounds: it only earns the whole test another attempt, which must meet them.
    #[track_caller]
    pub fn assert_faults(&self, counted: f64, expected: impl RangeBounds<f64> + std::fmt::Debug) {
        if expected.contains(&counted) {
            return;
        }
        let failure = format!("{counted} page faults are not within {expected:?}");
        let missed_switches = self.sum("cpucache_sampler_missed_switches_total", &[]);
        assert!(
            missed_switches > 0.0 && passes_when_repeated(&failure),
            "{failure}:\n{}",
            self.excerpt("cpucache_target_page_faults")
        );
    }

    /// Asserts that each family of a `per_thread` target's threads adds up to the target's.
    #[track_caller]
    pub fn assert_threads_add_up(&self) {
        let mut sums = BTreeMap::new();
        for sample in &self.samples {
            if let Some(family) = sample.name.strip_prefix("cpucache_thread_") {
                let mut labels = sample.labels.clone();
                labels.remove("thread");
                *sums.entry((family, labels)).or_insert(0.0) += sample.value;
            }
        }
        for ((family, labels), sum) in sums {
            let labels: Vec<_> = labels
                .iter()
                .map(|(name, value)| (&**name, &**value))
                .collect();
            let whole = self.value(&format!("cpucache_target_{family}"), &labels);
            assert!(
                (sum - whole).abs() < 1e-6,
                "{sum} for {whole} in {family} {labels:?}"
            );
        }
    }

    /// How many processes have series of their own with these labels.
    pub fn process_series(&self, labels: &[(&str, &str)]) -> usize {
        self.select("cpucache_process_cpu_seconds_total", labels)
            .len()
    }

    pub fn targets(&self) -> Vec<&str> {
        self.select("cpucache_target_processes", &[])
            .into_iter()
            .map(|sample| sample.label("target"))
            .collect()
    }

    /// Asserts that a target was charged for these pages, and for little else than a process's start.
    #[track_caller]
    pub fn assert_touched(&self, target: &str, pages: u32) {
        const START: f64 = 250.0;
        self.assert_faults(
            self.faults(target),
            f64::from(pages)..f64::from(pages) + START,
        );
    }

    /// The first lines that start with `prefix`, for the message of a failure.
    pub fn excerpt(&self, prefix: &str) -> String {
        self.text
            .lines()
            .filter(|line| line.starts_with(prefix))
            .take(100)
            .collect::<Vec<_>>()
            .join("\n")
    }
}
