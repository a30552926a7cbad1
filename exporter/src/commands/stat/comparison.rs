//! Compares a report with a baseline, and decides the gate.

use std::fmt;

use cpucache_pmu::metric::Spread;
use cpucache_pmu::{Measure, Reason};
use cpucache_text::{Table, decimal, percent, printable, same_word, significant, time};
use serde::Serialize;

use super::baseline::{Results, StoredCounter};
use super::noise::{self, Runs};
use crate::commands::measurement::{MIGRATIONS, RUNQUEUE_WAIT, TASK_CLOCK};

const ELAPSED: &str = "elapsed";
/// Counts that hardly vary are beyond the noise at any change, so a smaller one gets no remark.
const NOTABLE_CHANGE: f64 = 0.01;

/// What `--fail-above` holds a run to.
pub struct Gate {
    /// The rise that is allowed, as a share of the baseline.
    pub limit: f64,
    /// The events of `-e`, which must all be compared.
    pub named: Vec<String>,
    /// Whether the elapsed time is held to the limit too.
    pub includes_elapsed: bool,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub changes: Vec<Change>,
    pub not_compared: Vec<NotCompared>,
    /// If the cycles rose beyond the noise: the share of that rise which waited for memory.
    pub memory_stall_share_of_slowdown: Option<f64>,
    pub gate: Option<Outcome>,
}

/// One measure that both sides have. Shares are of the baseline's mean, and `None` where that is zero.
#[derive(Debug, Serialize)]
pub struct Change {
    pub name: String,
    pub unit: String,
    pub baseline: Spread,
    pub now: Spread,
    pub change: Option<f64>,
    /// The change that chance explains. `None` too if neither side was repeated.
    pub noise: Option<f64>,
    pub beyond_noise: bool,
    /// Whether it fails the gate.
    pub regression: bool,
}

#[derive(Debug, Serialize)]
pub struct NotCompared {
    pub name: String,
    pub why: String,
    /// Whether a gate cannot pass without it.
    pub needed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Failed,
    NotMeasured,
}

impl Comparison {
    pub fn new(baseline: &Results, now: &Results, gate: Option<&Gate>) -> Self {
        let limit = gate.map(|gate| gate.limit);
        let compare = |name: &str, unit: &str, before, after, limit| {
            let before = Runs {
                spread: before,
                count: baseline.runs,
            };
            Change::new(
                name,
                unit,
                before,
                Runs {
                    spread: after,
                    count: now.runs,
                },
                limit,
            )
        };
        let (mut changes, mut not_compared) = (Vec::new(), Vec::new());
        let mut compared_for_gate = 0;
        for counter in &now.counters {
            let is_named = gate
                .is_some_and(|gate| gate.named.iter().any(|name| same_word(name, &counter.name)));
            // These tell of the machine's load more than of the program.
            let is_gated =
                is_named || ![RUNQUEUE_WAIT, MIGRATIONS].contains(&counter.name.as_str());
            match pair(baseline.counter(&counter.name), counter) {
                Ok((before, after)) => {
                    compared_for_gate += usize::from(is_gated);
                    changes.push(compare(
                        &counter.name,
                        &counter.unit,
                        before,
                        after,
                        limit.filter(|_| is_gated),
                    ));
                }
                Err(gap) => not_compared.push(NotCompared {
                    needed: is_gated && (gap.needed || is_named),
                    ..gap
                }),
            }
        }
        for metric in &now.metrics {
            let earlier = baseline
                .metrics
                .iter()
                .find(|earlier| earlier.name == metric.name);
            if let Some((before, after)) =
                earlier.and_then(|earlier| earlier.value).zip(metric.value)
            {
                changes.push(compare(&metric.name, "ratio", before, after, None));
            }
        }
        if let Some((before, after)) = baseline.seconds.zip(now.seconds) {
            let limit = gate
                .filter(|gate| gate.includes_elapsed)
                .map(|gate| gate.limit);
            changes.push(compare(ELAPSED, "seconds", before, after, limit));
        }
        let never_ran = now
            .counter(TASK_CLOCK)
            .and_then(|clock| clock.count)
            .is_some_and(|clock| clock.mean == 0.0);
        if never_ran {
            not_compared.push(NotCompared {
                name: TASK_CLOCK.into(),
                why: "nothing ran".into(),
                needed: true,
            });
        }
        let outcome = if changes.iter().any(|change| change.regression) {
            Outcome::Failed
        } else if compared_for_gate == 0 || not_compared.iter().any(|gap| gap.needed) {
            Outcome::NotMeasured
        } else {
            Outcome::Passed
        };
        Self {
            memory_stall_share_of_slowdown: stall_share_of_slowdown(&changes),
            changes,
            not_compared,
            gate: gate.map(|_| outcome),
        }
    }

    /// The gate's outcome in words.
    pub fn verdict(&self) -> Option<String> {
        Some(match self.gate? {
            Outcome::Passed => "The gate passed.".into(),
            Outcome::Failed => {
                let regressions = self.changes.iter().filter(|change| change.regression);
                let list: Vec<_> = regressions
                    .map(|it| format!("{} {}", it.name, it.signed_change()))
                    .collect();
                format!("The gate failed: {}.", list.join(", "))
            }
            Outcome::NotMeasured => {
                let needed = self.not_compared.iter().filter(|gap| gap.needed);
                let names: Vec<_> = needed.map(|gap| gap.name.as_str()).collect();
                let what = if names.is_empty() {
                    "any counter".into()
                } else {
                    names.join(", ")
                };
                format!(
                    "The gate could not compare {what}.\n  `--only -e EVENT,EVENT` holds a run to chosen events alone."
                )
            }
        })
    }

    fn table(&self) -> Table {
        let mut table = Table::new(
            1,
            [
                "measure", "baseline", "spread", "now", "spread", "change", "noise", "",
            ],
        );
        let has_remarks = self
            .changes
            .iter()
            .any(|change| !change.remark().is_empty());
        for change in &self.changes {
            table.push([
                Some(change.name.clone()),
                Some(change.amount(change.baseline.mean)),
                change.baseline.relative_deviation().map(plus_minus),
                Some(change.amount(change.now.mean)),
                change.now.relative_deviation().map(plus_minus),
                Some(change.signed_change()),
                change.noise.map(plus_minus),
                has_remarks.then(|| change.remark().to_owned()),
            ]);
        }
        table
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.table())?;
        if self
            .changes
            .iter()
            .all(|change| change.baseline.deviation.or(change.now.deviation).is_none())
        {
            writeln!(
                f,
                "With one run on each side the noise is unknown, and taken as zero. `--repeat 5` measures it."
            )?;
        }
        if let Some(cycles) = slowdown(&self.changes) {
            write!(f, "Cycles changed by {}. ", cycles.signed_change())?;
            match self.memory_stall_share_of_slowdown {
                Some(share) => writeln!(
                    f,
                    "Waiting for memory is {:.0}% of that slowdown.",
                    100.0 * share
                )?,
                None => writeln!(
                    f,
                    "How much of that waited for memory takes memory_stall on both sides."
                )?,
            }
        }
        for gaps in self.not_compared.chunk_by(|a, b| a.why == b.why) {
            let names: Vec<_> = gaps.iter().map(|gap| gap.name.as_str()).collect();
            // The baseline's words come from a file.
            writeln!(
                f,
                "Not compared, since {}: {}.",
                printable(&gaps[0].why),
                names.join(", ")
            )?;
        }
        self.verdict()
            .map_or(Ok(()), |verdict| writeln!(f, "{verdict}"))
    }
}

impl Change {
    fn new(name: &str, unit: &str, before: Runs, after: Runs, limit: Option<f64>) -> Self {
        let (base, rise) = (before.spread.mean, after.spread.mean - before.spread.mean);
        let margin = noise::margin(before, after);
        let beyond_noise = rise.abs() > margin.unwrap_or(0.0);
        let share = |amount: f64| {
            Some(if amount == 0.0 { 0.0 } else { amount / base }).filter(|it| it.is_finite())
        };
        Self {
            name: name.into(),
            unit: unit.into(),
            baseline: before.spread,
            now: after.spread,
            change: share(rise),
            noise: margin.and_then(share),
            beyond_noise,
            regression: beyond_noise && limit.is_some_and(|limit| rise > limit * base),
        }
    }

    fn remark(&self) -> &'static str {
        let is_notable = self.noise.is_some()
            && self
                .change
                .is_some_and(|share| share.abs() >= NOTABLE_CHANGE);
        if self.regression {
            "regression"
        } else if self.beyond_noise && is_notable {
            "changed"
        } else {
            ""
        }
    }

    fn rise(&self) -> f64 {
        self.now.mean - self.baseline.mean
    }

    fn signed_change(&self) -> String {
        match self.change {
            Some(share) if share >= 0.0 => format!("+{}", percent(share)),
            Some(share) => percent(share),
            None => "from zero".into(),
        }
    }

    fn amount(&self, value: f64) -> String {
        match self.unit.as_str() {
            "seconds" => time(value),
            "nanoseconds" => time(value / 1e9),
            _ if value >= 100.0 || value.fract() == 0.0 => decimal(value, 0),
            _ => significant(value),
        }
    }
}

/// The counts of both sides, if they are of the same event.
fn pair(
    baseline: Option<&StoredCounter>,
    now: &StoredCounter,
) -> Result<(Spread, Spread), NotCompared> {
    let gap = |why: String, needed| NotCompared {
        name: now.name.clone(),
        why,
        needed,
    };
    let reason = |counter: &StoredCounter| {
        counter
            .missing
            .as_ref()
            .map_or_else(String::new, |it| it.reason.clone())
    };
    // A CPU that has no such event never will, so a gate does not wait for it.
    let could_be_measured =
        |counter: &StoredCounter| reason(counter) != Reason::NoSuchEvent.as_str();
    let Some(after) = now.count else {
        let was_measured = baseline.is_some_and(|counter| counter.count.is_some());
        return Err(gap(
            format!("this run has no count ({})", reason(now)),
            was_measured || could_be_measured(now),
        ));
    };
    let Some(baseline) = baseline else {
        return Err(gap("the baseline has no such counter".into(), false));
    };
    match baseline.count {
        None => Err(gap(
            format!("the baseline has no count ({})", reason(baseline)),
            could_be_measured(baseline),
        )),
        Some(before) if same_word(&baseline.event, &now.event) => Ok((before, after)),
        Some(_) => Err(gap(
            format!(
                "the baseline counted `{}`, and this run `{}`",
                baseline.event, now.event
            ),
            true,
        )),
    }
}

fn named(changes: &[Change], measure: Measure) -> Option<&Change> {
    let name = measure.to_string();
    changes.iter().find(|change| change.name == name)
}

/// The cycles, if they rose beyond the noise.
fn slowdown(changes: &[Change]) -> Option<&Change> {
    named(changes, Measure::Cycles).filter(|cycles| cycles.beyond_noise && cycles.rise() > 0.0)
}

fn stall_share_of_slowdown(changes: &[Change]) -> Option<f64> {
    let stalls = named(changes, Measure::MemoryStall)?;
    Some((stalls.rise() / slowdown(changes)?.rise()).clamp(0.0, 1.0))
}

fn plus_minus(share: f64) -> String {
    format!("±{}", percent(share))
}
