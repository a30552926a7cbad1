//! Splits the totals of `per_thread` targets by thread name.
//!
//! A target's total is estimated by process, and its threads' by name, so the two can differ a little. The rows
//! therefore share out what the target has gained, in proportion to their own gains, and always add up to it.

mod name;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cpucache_ebpf::{Charge, LedgerKey, Name};

pub use name::thread_pool_name;

use super::columns::Columns;
use super::estimate::{Estimator, MinSample, at_least};
use super::sums::Sums;
use crate::{TargetRow, ThreadRow, Totals};

/// Names past these limits count as [`OTHER`].
const MAX_NAMES_IN_TARGET: usize = 64;
const MAX_NAMES: usize = 2000;
/// It also holds what was not split: a target's past before `per_thread`, and processes that waited for their pod.
const OTHER: &str = "other";
/// The values of a row are its CPU time, its switches, and from here on its columns.
const FIRST_COLUMN: usize = 2;

#[derive(Default)]
pub struct Threads {
    /// Whether each rule has `per_thread`.
    rules: Vec<bool>,
    targets: BTreeMap<Arc<str>, Target>,
    names: usize,
}

struct Target {
    rule: usize,
    /// The [`TargetRow::since`] that the rows belong to.
    since: Option<SystemTime>,
    rows: BTreeMap<Arc<str>, Row>,
}

struct Row {
    since: SystemTime,
    /// Its own counts and estimates.
    sums: Sums,
    estimator: Estimator,
    /// Its share of the target's values.
    published: Vec<u64>,
}

impl Threads {
    /// `renumbered` has the new index of each old rule.
    pub fn configure(&mut self, rules: Vec<bool>, renumbered: &[Option<usize>]) {
        self.targets.retain(|_, target| {
            let rule = renumbered[target.rule].filter(|&rule| rules[rule]);
            rule.map(|rule| target.rule = rule).is_some()
        });
        self.rules = rules;
    }

    /// Notes that `rule` has put a process in `target`. Returns whether its charges are to be split by thread.
    pub fn follow(&mut self, target: &Arc<str>, rule: usize) -> bool {
        if self.rules[rule] {
            let new = Target {
                rule,
                since: None,
                rows: BTreeMap::new(),
            };
            self.targets.entry(target.clone()).or_insert(new);
        }
        self.rules[rule]
    }

    pub fn post(
        &mut self,
        target: &str,
        key: &LedgerKey,
        charge: &Charge,
        columns: &Columns,
        now: SystemTime,
    ) {
        let Some(target) = self
            .targets
            .get_mut(target)
            .filter(|_| key.thread != Name::default())
        else {
            return;
        };
        let bytes = bytemuck::bytes_of(&key.thread)
            .split(|&byte| byte == 0)
            .next();
        let mut name = thread_pool_name(&String::from_utf8_lossy(bytes.unwrap_or_default()));
        if !target.rows.contains_key(&*name) {
            if target.rows.len() < MAX_NAMES_IN_TARGET && self.names < MAX_NAMES {
                self.names += 1;
            } else {
                name = OTHER.into();
            }
        }
        let row = target.row(&name, now);
        row.sums.add_charge(charge, columns);
        row.estimator.absorb(key.weight, charge, &columns.slots);
    }

    /// Forgets the targets that are gone.
    pub fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        self.targets.retain(|name, _| exists(name));
        self.names = self.targets.values().map(|target| target.rows.len()).sum();
    }

    /// The counters changed. `origins` has the old index of each new column.
    pub fn rearrange(&mut self, origins: &[Option<usize>]) {
        for row in self
            .targets
            .values_mut()
            .flat_map(|target| target.rows.values_mut())
        {
            row.sums.rearrange(origins);
            row.estimator = Estimator::default();
            let old = row.published.split_off(FIRST_COLUMN);
            let value = |origin: &Option<usize>| origin.and_then(|index| old.get(index).copied());
            row.published
                .extend(origins.iter().map(|origin| value(origin).unwrap_or(0)));
        }
    }

    pub fn publish(&mut self, targets: &[TargetRow], columns: &Columns) -> Vec<ThreadRow> {
        let mut rows = Vec::new();
        for whole in targets {
            if let Some(target) = self.targets.get_mut(&whole.name) {
                target.publish(whole, columns, &mut rows);
            }
        }
        rows
    }
}

impl Target {
    fn row(&mut self, name: &str, now: SystemTime) -> &mut Row {
        self.rows.entry(name.into()).or_insert_with(|| Row {
            since: now,
            sums: Sums::default(),
            estimator: Estimator::default(),
            published: vec![0; FIRST_COLUMN],
        })
    }

    fn publish(&mut self, whole: &TargetRow, columns: &Columns, out: &mut Vec<ThreadRow>) {
        if self
            .since
            .replace(whole.since)
            .is_some_and(|since| since != whole.since)
        {
            self.rows.clear();
        }
        let wholes = values(&whole.totals);
        // CPU time is never estimated, so any that the rows lack was charged with no name.
        let named_ns: u64 = self
            .rows
            .values()
            .map(|row| row.sums.cpu_ns().max(row.published[0]))
            .sum();
        let has_unsplit = wholes[0] > named_ns;
        if has_unsplit {
            self.row(OTHER, whole.since);
        }
        let mut own_totals = Vec::new();
        for row in self.rows.values_mut() {
            row.estimator.settle(MinSample::Any, |slot, events| {
                row.sums.add_estimate(slot, events, columns)
            });
            own_totals.push(row.sums.totals(columns));
            let _ = at_least(&mut row.published, wholes.len());
        }
        let own_values: Vec<_> = own_totals.iter().map(values).collect();
        for (index, &whole) in wholes.iter().enumerate() {
            self.share_out(index, whole, &own_values, has_unsplit);
        }
        for ((name, row), own) in self.rows.iter().zip(own_totals) {
            let counts = row.published[FIRST_COLUMN..]
                .iter()
                .zip(&whole.totals.counts)
                .zip(own.counts);
            let counts = counts.map(|((&count, whole), own)| {
                whole.and(own.or((count > 0).then_some(0))).and(Some(count))
            });
            out.push(ThreadRow {
                target: whole.name.clone(),
                thread: name.clone(),
                since: row.since,
                totals: Totals {
                    cpu_time: Duration::from_nanos(row.published[0]),
                    context_switches: row.published[1],
                    counts: counts.collect(),
                },
            });
        }
    }

    /// Raises the rows' value at `index` until they add up to `whole`.
    fn share_out(&mut self, index: usize, whole: u64, own_values: &[Vec<u64>], has_unsplit: bool) {
        let published: u64 = self.rows.values().map(|row| row.published[index]).sum();
        let mut gain = whole.saturating_sub(published);
        let mut claims = Vec::new();
        for (row, own) in self.rows.values().zip(own_values) {
            claims.push(own[index].saturating_sub(row.published[index]));
        }
        let claimed: u64 = claims.iter().sum();
        if has_unsplit && let Some(other) = self.rows.get_mut(OTHER) {
            let unclaimed = gain.saturating_sub(claimed);
            other.published[index] += unclaimed;
            gain -= unclaimed;
        }
        if claimed == 0 {
            // Only the target's estimate has grown. It goes by the counts so far, or else by CPU time.
            let has_counts = own_values.iter().any(|own| own[index] > 0);
            claims = own_values
                .iter()
                .map(|own| own[if has_counts { index } else { 0 }])
                .collect();
        }
        let mut claims_left: u64 = claims.iter().sum();
        for (row, claim) in self
            .rows
            .values_mut()
            .zip(claims)
            .filter(|(_, claim)| *claim > 0)
        {
            let share = (u128::from(gain) * u128::from(claim) / u128::from(claims_left)) as u64;
            row.published[index] += share;
            gain -= share;
            claims_left -= claim;
        }
    }
}

fn values(totals: &Totals) -> Vec<u64> {
    let counts = totals.counts.iter().map(|count| count.unwrap_or(0));
    [totals.cpu_time.as_nanos() as u64, totals.context_switches]
        .into_iter()
        .chain(counts)
        .collect()
}
