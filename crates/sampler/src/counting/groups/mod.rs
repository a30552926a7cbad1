//! Targets, and their parts: a group is one target's processes in one container, or in none.

mod admission;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use cpucache_ebpf::Owner;
use foldhash::HashMap;

use super::columns::Columns;
use super::estimate::{Estimator, MinSample};
use super::retired::Retired;
use super::sums::Sums;
use super::{KEEP_CLOSED, Limits, Moment};
use crate::process::Match;
use crate::{Container, ContainerRow, TargetRow};

const OTHER: &str = "other";
/// Longer than a day, so that the target of a nightly job lasts.
const KEEP_EMPTY_TARGET: Duration = Duration::from_secs(25 * 3600);
/// Anyone with a delegated cgroup can make up containers. Pods are exempt: the API server limits those.
const MAX_CONTAINERS_OUTSIDE_PODS: usize = 4096;

/// Also what the kernel side calls a group.
pub type GroupId = u32;
type GroupKey = (Arc<str>, Option<Arc<Container>>);

pub struct Group {
    pub target: Arc<str>,
    pub container: Option<Arc<Container>>,
    /// For processes that are charged as a group, and for what brief ones leave unestimated.
    estimator: Estimator,
    usage: Usage,
    /// Its target was displaced. It stays for a while, to pass late charges on to `other`.
    is_displaced: bool,
}

/// What targets and groups both have.
pub struct Usage {
    pub sums: Sums,
    pub processes: u64,
    /// When it last gained or lost a process, or was charged.
    active: Instant,
    since: SystemTime,
    published: Published,
}

/// How much of a series' totals has been in a snapshot.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Published {
    Nothing,
    Part,
    All,
}

struct Target {
    source: Source,
    usage: Usage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Fixed,
    /// The template of this rule.
    Template(usize),
    Overflow,
    /// A rule that a reload removed.
    Removed,
}

#[derive(Default)]
pub struct Groups {
    targets: BTreeMap<Arc<str>, Target>,
    groups: HashMap<GroupId, Group>,
    ids: BTreeMap<GroupKey, GroupId>,
    last_id: GroupId,
    /// For each rule with a template, how many targets it has made.
    made: BTreeMap<usize, usize>,
    containers_outside_pods: usize,
    retired_targets: Retired<Arc<str>, Usage>,
    retired_containers: Retired<GroupKey, Usage>,
    limits: Limits,
}

impl Usage {
    fn new(now: Moment) -> Self {
        Self {
            sums: Sums::default(),
            processes: 0,
            active: now.instant,
            since: now.wall,
            published: Published::Nothing,
        }
    }

    fn touch(&mut self, now: Moment) -> &mut Self {
        self.active = now.instant;
        if self.published == Published::All {
            self.published = Published::Part;
        }
        self
    }

    fn is_empty_for(&self, duration: Duration, now: Moment) -> bool {
        self.processes == 0 && now.instant - self.active >= duration
    }
}

impl Groups {
    /// The group for a process, made if it is new.
    pub fn place(
        &mut self,
        found: &Match,
        container: Option<Arc<Container>>,
        now: Moment,
    ) -> GroupId {
        let mut key = (self.admit(found, now), container);
        if is_outside_pods(&key.1) && !self.ids.contains_key(&key) {
            if self.containers_outside_pods < MAX_CONTAINERS_OUTSIDE_PODS {
                self.containers_outside_pods += 1;
            } else {
                key.1 = None;
            }
        }
        if let Some(&id) = self.ids.get(&key) {
            return id;
        }
        let id = self.unused_id();
        let group = Group {
            target: key.0.clone(),
            container: key.1.clone(),
            estimator: Estimator::default(),
            usage: self
                .retired_containers
                .take(&key)
                .unwrap_or_else(|| Usage::new(now)),
            is_displaced: false,
        };
        self.groups.insert(id, group);
        self.ids.insert(key, id);
        id
    }

    pub fn get(&self, id: GroupId) -> Option<&Group> {
        self.groups.get(&id)
    }

    /// Whether the group's processes may be shown under its names.
    pub fn is_listed(&self, id: GroupId) -> bool {
        self.get(id).is_some_and(|group| !group.is_displaced)
    }

    pub fn has_target(&self, name: &str) -> bool {
        self.targets.contains_key(name)
    }

    pub fn is_overflow(&self, id: GroupId) -> bool {
        self.get(id).is_some_and(|group| &*group.target == OTHER) && self.overflow().is_some()
    }

    pub fn estimator(&mut self, id: GroupId) -> Option<&mut Estimator> {
        self.groups.get_mut(&id).map(|group| &mut group.estimator)
    }

    /// Changes a group and its target alike.
    pub fn update(&mut self, id: GroupId, now: Moment, change: impl Fn(&mut Usage)) {
        let Some(group) = self.groups.get_mut(&id) else {
            return;
        };
        change(group.usage.touch(now));
        if let Some(target) = self.targets.get_mut(&group.target) {
            change(target.usage.touch(now));
        }
    }

    /// Moves a process that waited for its pod. If it has been in a group, its target already has its counts.
    pub fn transfer(
        &mut self,
        from: Option<GroupId>,
        to: Option<GroupId>,
        sums: &Sums,
        is_alive: bool,
        now: Moment,
    ) {
        if let Some(from) = from {
            self.update(from, now, |usage| usage.processes -= u64::from(is_alive));
        }
        let Some(to) = to else {
            return;
        };
        self.update(to, now, |usage| usage.processes += u64::from(is_alive));
        if from.is_none() {
            self.update(to, now, |usage| usage.sums.add(sums));
        } else if let Some(group) = self.groups.get_mut(&to).filter(|_| from != Some(to)) {
            group.usage.sums.add(sums);
        }
    }

    pub fn settle(&mut self, min_sample: MinSample, columns: &Columns) {
        for group in self.groups.values_mut() {
            group.estimator.settle(min_sample, |slot, events| {
                group.usage.sums.add_estimate(slot, events, columns);
                if let Some(target) = self.targets.get_mut(&group.target) {
                    target.usage.sums.add_estimate(slot, events, columns);
                }
            });
        }
    }

    /// The counters changed: see [`Sums::rearrange`].
    pub fn rearrange(&mut self, origins: &[Option<usize>]) {
        let targets = self.targets.values_mut().map(|target| &mut target.usage);
        let retired = self
            .retired_targets
            .values_mut()
            .chain(self.retired_containers.values_mut());
        targets
            .chain(retired)
            .for_each(|usage| usage.sums.rearrange(origins));
        for group in self.groups.values_mut() {
            group.usage.sums.rearrange(origins);
            group.estimator = Estimator::default();
        }
    }

    pub fn expire(&mut self, now: Moment) {
        self.retired_targets.expire(now.instant);
        self.retired_containers.expire(now.instant);
        self.remove_targets(now, |it| {
            it.source != Source::Fixed && it.usage.is_empty_for(KEEP_EMPTY_TARGET, now)
        });
        let keep = self.keep_empty();
        let is_temporary = |group: &Group| group.container.is_some() || group.is_displaced;
        self.remove_groups(now, |group| {
            is_temporary(group) && group.usage.is_empty_for(keep, now)
        });
    }

    pub fn drop_removed(&mut self, now: Moment) {
        self.remove_targets(now, |target| target.source == Source::Removed);
    }

    pub fn processes_in_other(&self) -> u64 {
        self.overflow().map_or(0, |other| other.usage.processes)
    }

    pub fn publish_targets(&mut self, columns: &Columns) -> Vec<TargetRow> {
        let row = |(name, Target { usage, .. }): (&Arc<str>, &mut Target)| {
            usage.published = Published::All;
            TargetRow {
                name: name.clone(),
                since: usage.since,
                processes: usage.processes,
                totals: usage.sums.totals(columns),
                counted: usage.sums.counted(columns),
            }
        };
        self.targets.iter_mut().map(row).collect()
    }

    pub fn publish_containers(&mut self, columns: &Columns, now: Moment) -> Vec<ContainerRow> {
        let row = |((target, container), id): (&GroupKey, &GroupId)| {
            let (container, usage) = (container.as_ref()?, &mut self.groups.get_mut(id)?.usage);
            if usage.is_empty_for(self.limits.keep_exited, now) {
                return None;
            }
            usage.published = Published::All;
            Some(ContainerRow {
                target: target.clone(),
                container: container.clone(),
                since: usage.since,
                processes: usage.processes,
                totals: usage.sums.totals(columns),
            })
        };
        self.ids.iter().filter_map(row).collect()
    }

    fn overflow(&self) -> Option<&Target> {
        self.targets
            .get(OTHER)
            .filter(|other| other.source == Source::Overflow)
    }

    /// Until its last charges have come, and have had time to be scraped.
    fn keep_empty(&self) -> Duration {
        self.limits.keep_exited.max(KEEP_CLOSED)
    }

    fn unused_id(&mut self) -> GroupId {
        loop {
            self.last_id =
                ((self.last_id + 1) % Owner::DISCARD.0 as GroupId).max(Owner::FIRST_GROUP);
            if !self.groups.contains_key(&self.last_id) {
                return self.last_id;
            }
        }
    }

    fn target(&mut self, name: &Arc<str>, now: Moment) -> &mut Target {
        self.targets.entry(name.clone()).or_insert_with(|| Target {
            source: Source::Removed,
            usage: self
                .retired_targets
                .take(name)
                .unwrap_or_else(|| Usage::new(now)),
        })
    }

    fn remove_targets(&mut self, now: Moment, is_over: impl Fn(&Target) -> bool) {
        let removed: BTreeMap<_, _> = self
            .targets
            .extract_if(.., |_, target| is_over(target))
            .collect();
        if !removed.is_empty() {
            self.remove_groups(now, |group| removed.contains_key(&group.target));
        }
        for (name, target) in removed {
            self.retire_target(name, target, now);
        }
    }

    fn retire_target(&mut self, name: Arc<str>, target: Target, now: Moment) {
        if let Source::Template(rule) = target.source {
            self.made.entry(rule).and_modify(|made| *made -= 1);
        }
        if target.usage.published != Published::Nothing {
            self.retired_targets.insert(
                name,
                Usage {
                    processes: 0,
                    ..target.usage
                },
                now.instant,
            );
        }
    }

    fn remove_groups(&mut self, now: Moment, is_over: impl Fn(&Group) -> bool) {
        let removed: Vec<_> = self.groups.extract_if(|_, group| is_over(group)).collect();
        for (_, group) in removed.into_iter().filter(|(_, group)| !group.is_displaced) {
            self.retire_group(group, now);
        }
    }

    fn retire_group(&mut self, group: Group, now: Moment) {
        self.containers_outside_pods -= usize::from(is_outside_pods(&group.container));
        let key = (group.target, group.container);
        self.ids.remove(&key);
        if group.usage.published != Published::Nothing {
            self.retired_containers.insert(
                key,
                Usage {
                    processes: 0,
                    ..group.usage
                },
                now.instant,
            );
        }
    }
}

fn is_outside_pods(container: &Option<Arc<Container>>) -> bool {
    container
        .as_ref()
        .is_some_and(|container| container.pod.is_empty())
}
