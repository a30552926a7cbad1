//! Turns the kernel side's charges into the totals of processes, containers and targets.
//!
//! The tracker's events say where each account's charges belong (`events.rs`). Each collection then posts its
//! charges, and settles.

mod columns;
pub mod counters;
mod domains;
mod estimate;
mod events;
mod groups;
mod intervals;
mod retired;
mod shares;
mod spans;
mod sums;
#[cfg(test)]
mod tests;
mod threads;

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime};

use cpucache_ebpf::{Charge, LedgerKey, Owner};
use foldhash::HashMap;

pub use columns::Columns;
use estimate::{Estimator, MinSample};
use events::{Member, Overflowed};
use groups::{GroupId, Groups};
use intervals::Intervals;
use spans::{SpanId, Spans};
use sums::Sums;
use threads::Threads;
pub use threads::thread_pool_name;

use crate::collections::shrink;
use crate::process::WaitId;
use crate::{Membership, ProcessRow, Settings, Snapshot};

/// A closed account can still be charged: a process frees its memory after its exit is reported.
const KEEP_CLOSED: Duration = Duration::from_secs(10);
/// A process younger than this may turn out brief.
const BRIEF: Duration = Duration::from_secs(1);

/// Now, on both clocks. The wall clock is only ever shown, never subtracted.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub instant: Instant,
    pub wall: SystemTime,
}

impl Moment {
    pub fn now() -> Self {
        Self {
            instant: Instant::now(),
            wall: SystemTime::now(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub max_processes: usize,
    pub max_targets: usize,
    pub keep_exited: Duration,
}

impl Limits {
    pub fn of(settings: &Settings) -> Self {
        Self {
            max_processes: settings.max_processes,
            max_targets: settings.max_targets,
            keep_exited: settings.keep_exited,
        }
    }
}

/// Where an account's charges go: to its span while that is kept, and to its group in any case.
#[derive(Clone, Copy, Default)]
struct Destination {
    pid: u32,
    span: Option<SpanId>,
    group: Option<GroupId>,
    /// A scan that is overtaken by a hook can close an account, and the next one open it again.
    is_closed: bool,
}

#[derive(Default)]
pub struct Accounting {
    /// A change takes effect with the next change of rules.
    pub limits: Limits,
    groups: Groups,
    spans: Spans,
    threads: Threads,
    pub intervals: Intervals,
    /// By pid.
    members: HashMap<u32, Member>,
    overflowed: HashMap<u32, Overflowed>,
    /// Processes that the kernel side may be charging to the wrong owner.
    misdirected: Vec<u32>,
    waits: HashMap<WaitId, SpanId>,
    accounts: HashMap<Owner, Destination>,
    /// Accounts that were closed since the last collection.
    closed: Vec<Owner>,
    /// Accounts that were closed earlier, each with the collection after its close.
    expiring: VecDeque<(Instant, Owner)>,
    /// Spans that were charged or have ended since the last collection.
    unsettled: Vec<SpanId>,
    unattributed: Sums,
    unattributed_estimator: Estimator,
}

impl Accounting {
    /// Call when every process has been assigned under new rules.
    pub fn drop_removed_targets(&mut self, now: Moment) {
        self.groups.drop_removed(now);
    }

    /// The counters changed, and with them the kernel side. `origins` has the old index of each new column.
    pub fn restart(&mut self, origins: &[Option<usize>]) {
        self.groups.rearrange(origins);
        self.spans.rearrange(origins);
        self.threads.rearrange(origins);
        self.unattributed.rearrange(origins);
        self.intervals.restart();
        self.unattributed_estimator = Estimator::default();
        self.members
            .values_mut()
            .for_each(|member| member.account = None);
        self.accounts.clear();
        self.closed.clear();
        self.expiring.clear();
    }

    /// Accounts that were closed since the last collection.
    pub fn backlog(&self) -> usize {
        self.closed.len()
    }

    /// Whether `owner` is an account whose report never came.
    pub fn is_unreported(&self, owner: Owner) -> bool {
        owner != Owner::UNKNOWN && self.destination(owner).is_none()
    }

    fn destination(&self, owner: Owner) -> Option<Destination> {
        match GroupId::try_from(owner.0) {
            Ok(group) => (group >= Owner::FIRST_GROUP).then_some(Destination {
                group: Some(group),
                ..Destination::default()
            }),
            Err(_) => self.accounts.get(&owner).copied(),
        }
    }

    /// Where these processes count, or last counted if they have just ended.
    pub fn memberships(&self, pids: &[u32]) -> std::collections::HashMap<u32, Membership> {
        let mut latest: HashMap<u32, Option<&Destination>> =
            pids.iter().map(|&pid| (pid, None)).collect();
        let recency = |it: &Destination| (!it.is_closed, it.span);
        for destination in self.accounts.values() {
            if let Some(best) = latest.get_mut(&destination.pid)
                && best.is_none_or(|best| recency(destination) > recency(best))
            {
                *best = Some(destination);
            }
        }
        let membership = |destination: &Destination| {
            let group = self.groups.get(destination.group?)?;
            let (target, container) = (group.target.clone(), group.container.clone());
            Some((destination.pid, Membership { target, container }))
        };
        latest
            .into_values()
            .flatten()
            .filter_map(membership)
            .collect()
    }

    /// Adds one entry of a ledger to the totals.
    pub fn post(&mut self, key: &LedgerKey, charge: &Charge, columns: &Columns, now: Moment) {
        let weight = key.weight;
        let Some(destination) = self.destination(key.owner) else {
            self.unattributed.add_charge(charge, columns);
            self.unattributed_estimator
                .absorb(weight, charge, &columns.slots);
            return;
        };
        if let Some(span) = destination.span.and_then(|id| self.spans.all.get_mut(&id)) {
            span.sums.add_charge(charge, columns);
            span.estimator.absorb(weight, charge, &columns.slots);
            self.unsettled.extend(destination.span);
        } else if let Some(estimator) = destination.group.and_then(|id| self.groups.estimator(id)) {
            estimator.absorb(weight, charge, &columns.slots);
        }
        if let Some(group) = destination.group {
            self.groups
                .update(group, now, |usage| usage.sums.add_charge(charge, columns));
        }
        if let Some(group) = destination.group.and_then(|id| self.groups.get(id)) {
            self.intervals
                .domains
                .post(&group.target, key, charge, columns);
            self.threads
                .post(&group.target, key, charge, columns, now.wall);
        }
    }

    /// Ends a collection: estimates what was not counted, and forgets what is over.
    pub fn settle(&mut self, columns: &Columns, now: Moment) {
        for id in std::mem::take(&mut self.unsettled) {
            self.settle_span(id, columns, now);
        }
        self.groups.settle(MinSample::Large, columns);
        self.groups.expire(now);
        self.threads.retain(|target| self.groups.has_target(target));
        self.spans.expire(self.limits.keep_exited, now, |group| {
            self.groups.is_listed(group)
        });
        while let Some((_, account)) = self
            .expiring
            .pop_front_if(|(since, _)| now.instant - *since > KEEP_CLOSED)
        {
            if self
                .accounts
                .get(&account)
                .is_some_and(|destination| destination.is_closed)
            {
                self.accounts.remove(&account);
            }
        }
        let closed = std::mem::take(&mut self.closed);
        self.expiring
            .extend(closed.into_iter().map(|account| (now.instant, account)));
        self.expiring.shrink_to(self.expiring.len() * 4);
        shrink(&mut self.accounts);
        shrink(&mut self.members);
        shrink(&mut self.overflowed);
        shrink(&mut self.waits);
    }

    fn settle_span(&mut self, id: SpanId, columns: &Columns, now: Moment) {
        let Some(span) = self.spans.all.get_mut(&id) else {
            return;
        };
        let group = span.place.map(|place| place.group);
        let is_lasting = span.ended.is_none() && now.instant - span.began.instant > BRIEF;
        let min_sample = if is_lasting {
            MinSample::Any
        } else {
            MinSample::Large
        };
        span.estimator.settle(min_sample, |slot, events| {
            span.sums.add_estimate(slot, events, columns);
            if let Some(group) = group {
                self.groups.update(group, now, |usage| {
                    usage.sums.add_estimate(slot, events, columns)
                });
            }
        });
        match group.and_then(|id| self.groups.estimator(id)) {
            Some(pool) if span.ended.is_some() => pool.inherit(std::mem::take(&mut span.estimator)),
            Some(pool) => pool.borrow_rates(&span.estimator),
            None => {}
        }
    }

    /// Fills in a snapshot's rows.
    pub fn publish(&mut self, snapshot: &mut Snapshot, columns: &Columns, now: Moment) {
        self.groups.settle(MinSample::Any, columns);
        let unattributed = &mut self.unattributed;
        self.unattributed_estimator
            .settle(MinSample::Any, |slot, events| {
                unattributed.add_estimate(slot, events, columns)
            });
        snapshot.health.processes_over_limit =
            self.spans.publish(self.limits.max_processes, &self.groups);
        snapshot.health.processes_in_other = self.groups.processes_in_other();
        snapshot.unattributed = self.unattributed.totals(columns);
        snapshot.targets = self.groups.publish_targets(columns);
        snapshot.interference = self.intervals.rows();
        snapshot.threads = self.threads.publish(&snapshot.targets, columns);
        snapshot.containers = self.groups.publish_containers(columns, now);
        snapshot
            .processes
            .extend(self.spans.shown().filter_map(|span| {
                let group = self.groups.get(span.place?.group)?;
                Some(ProcessRow {
                    target: group.target.clone(),
                    pid: span.process.pid,
                    comm: span.process.comm.clone(),
                    container: group.container.clone(),
                    since: span.began.wall,
                    alive: span.ended.is_none(),
                    totals: span.sums.totals(columns),
                })
            }));
    }
}
