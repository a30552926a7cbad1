//! Targets, and their parts: a group is one target's processes in one container, or in none.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use cpucache_ebpf::Owner;
use foldhash::HashMap;

use super::estimate::{Estimator, Patience};
use super::shares::share_out;
use super::tally::{Columns, Tally};
use super::{LINGER, Moment};
use crate::select::Match;
use crate::{Container, ContainerRow, Rule, TargetRow};

const OTHER: &str = "other";
/// Longer than a day, so that the target of a nightly job lasts.
const KEEP_EMPTY_TARGET: Duration = Duration::from_secs(25 * 3600);
/// Anyone with a delegated cgroup can make up containers. Pods are exempt: the API server limits those.
const MAX_UNNAMED_CONTAINERS: usize = 4096;

/// Also what the kernel side calls a group.
pub type GroupId = u32;

pub struct Group {
    pub target: Arc<str>,
    pub container: Option<Arc<Container>>,
    /// For processes that are charged as a group, and for what brief ones leave unpriced.
    pub estimator: Estimator,
    pub life: Life,
}

/// What targets and groups both have.
pub struct Life {
    pub tally: Tally,
    pub processes: u64,
    /// When it last lost a process or was charged.
    active: Instant,
    since: SystemTime,
}

struct Target {
    origin: Origin,
    life: Life,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Fixed,
    /// The template of this rule.
    Template(usize),
    Overflow,
    /// A rule that a reload removed.
    Gone,
}

#[derive(Default)]
pub struct Groups {
    targets: BTreeMap<Arc<str>, Target>,
    groups: HashMap<GroupId, Group>,
    ids: BTreeMap<(Arc<str>, Option<Arc<Container>>), GroupId>,
    last_id: GroupId,
    /// For each rule with a template, the targets that it has made.
    made: BTreeMap<usize, usize>,
    unnamed_containers: usize,
    max_targets: usize,
    keep_exited: Duration,
}

impl Life {
    fn new(now: Moment) -> Self {
        Self {
            tally: Tally::default(),
            processes: 0,
            active: now.instant,
            since: now.wall,
        }
    }

    fn is_empty_for(&self, duration: Duration, now: Moment) -> bool {
        self.processes == 0 && now.instant - self.active >= duration
    }
}

impl Groups {
    /// `renumbered` has the new index of each old rule. Call [`Groups::drop_gone`] once processes are matched again.
    pub fn configure(
        &mut self,
        rules: &[Rule],
        renumbered: &[Option<usize>],
        limits: super::Limits,
        now: Moment,
    ) {
        (self.max_targets, self.keep_exited) = (limits.max_targets, limits.keep_exited);
        for target in self.targets.values_mut() {
            target.origin = match target.origin {
                Origin::Template(rule) => renumbered[rule].map_or(Origin::Gone, Origin::Template),
                _ => Origin::Gone,
            };
        }
        for rule in rules.iter().filter(|rule| rule.name.is_fixed()) {
            self.target(&rule.name.to_string().into(), now).origin = Origin::Fixed;
        }
        self.made = (0..rules.len())
            .filter(|&rule| !rules[rule].name.is_fixed())
            .map(|rule| (rule, 0))
            .collect();
        if let Some(other) = self
            .targets
            .get_mut(OTHER)
            .filter(|it| it.origin == Origin::Gone && !self.made.is_empty())
        {
            other.origin = Origin::Overflow;
        }
        // The limit may have come down. The oldest targets of each rule stay.
        let mut claims: BTreeMap<usize, Vec<&mut Target>> = BTreeMap::new();
        for target in self.targets.values_mut() {
            if let Origin::Template(rule) = target.origin {
                claims.entry(rule).or_default().push(target);
            }
        }
        for (rule, mut targets, quota) in share_out(claims, Vec::len, self.max_targets) {
            targets.sort_by_key(|target| (target.life.processes == 0, target.life.since));
            targets[quota..]
                .iter_mut()
                .for_each(|target| target.origin = Origin::Gone);
            self.made.insert(rule, quota);
        }
    }

    pub fn drop_gone(&mut self) {
        self.remove_targets(|_, target| target.origin == Origin::Gone);
    }

    /// The group for a process, made if it is new.
    pub fn place(
        &mut self,
        found: &Match,
        container: Option<Arc<Container>>,
        now: Moment,
    ) -> GroupId {
        let target = self.admit(found, now);
        let mut key = (target, container);
        let is_unnamed = key
            .1
            .as_ref()
            .is_some_and(|container| container.pod.is_empty());
        if is_unnamed && !self.ids.contains_key(&key) {
            if self.unnamed_containers < MAX_UNNAMED_CONTAINERS {
                self.unnamed_containers += 1;
            } else {
                key.1 = None;
            }
        }
        *self
            .ids
            .entry(key)
            .or_insert_with_key(|(target, container)| {
                loop {
                    self.last_id =
                        ((self.last_id + 1) % Owner::DISCARD.0 as GroupId).max(Owner::FIRST_GROUP);
                    if !self.groups.contains_key(&self.last_id) {
                        break;
                    }
                }
                let (target, container) = (target.clone(), container.clone());
                let group = Group {
                    target,
                    container,
                    estimator: Estimator::default(),
                    life: Life::new(now),
                };
                self.groups.insert(self.last_id, group);
                self.last_id
            })
    }

    pub fn get(&self, id: GroupId) -> Option<&Group> {
        self.groups.get(&id)
    }

    pub fn estimator(&mut self, id: GroupId) -> Option<&mut Estimator> {
        self.groups.get_mut(&id).map(|group| &mut group.estimator)
    }

    /// Changes a group and its target alike.
    pub fn update(&mut self, id: GroupId, now: Moment, change: impl Fn(&mut Life)) {
        let Some(group) = self.groups.get_mut(&id) else {
            return;
        };
        for life in [&mut group.life]
            .into_iter()
            .chain(self.targets.get_mut(&group.target).map(|it| &mut it.life))
        {
            life.active = now.instant;
            change(life);
        }
    }

    pub fn settle(&mut self, patience: Patience, columns: &Columns) {
        for group in self.groups.values_mut() {
            group.estimator.settle(patience, |slot, events| {
                let target = self
                    .targets
                    .get_mut(&group.target)
                    .map(|target| &mut target.life);
                let lives = [&mut group.life].into_iter().chain(target);
                lives.for_each(|life| life.tally.add_estimate(slot, events, columns));
            });
        }
    }

    /// The counters changed: see [`Tally::rearrange`].
    pub fn rearrange(&mut self, origins: &[Option<usize>]) {
        self.targets
            .values_mut()
            .for_each(|target| target.life.tally.rearrange(origins));
        for group in self.groups.values_mut() {
            group.life.tally.rearrange(origins);
            group.estimator = Estimator::default();
        }
    }

    pub fn expire(&mut self, now: Moment) {
        self.remove_targets(|_, it| {
            it.origin != Origin::Fixed && it.life.is_empty_for(KEEP_EMPTY_TARGET, now)
        });
        let keep = self.keep_exited.max(LINGER);
        self.remove_groups(|group| group.container.is_some() && group.life.is_empty_for(keep, now));
    }

    pub fn processes_in_other(&self) -> u64 {
        self.targets
            .get(OTHER)
            .filter(|it| it.origin == Origin::Overflow)
            .map_or(0, |it| it.life.processes)
    }

    pub fn target_rows(&self, columns: &Columns) -> Vec<TargetRow> {
        let row = |(name, Target { life, .. }): (&Arc<str>, &Target)| TargetRow {
            name: name.clone(),
            since: life.since,
            processes: life.processes,
            totals: life.tally.totals(columns),
            counted: life.tally.counted(columns),
        };
        self.targets.iter().map(row).collect()
    }

    pub fn container_rows(&self, columns: &Columns, now: Moment) -> Vec<ContainerRow> {
        let row = |Group {
                       target,
                       container,
                       life,
                       ..
                   }: &Group| {
            let container = container
                .clone()
                .filter(|_| !life.is_empty_for(self.keep_exited, now))?;
            let (target, since, processes) = (target.clone(), life.since, life.processes);
            Some(ContainerRow {
                target,
                container,
                since,
                processes,
                totals: life.tally.totals(columns),
            })
        };
        self.ids
            .values()
            .filter_map(|id| row(&self.groups[id]))
            .collect()
    }

    /// The name under which a match counts.
    fn admit(&mut self, found: &Match, now: Moment) -> Arc<str> {
        // A process chooses its own name, and must not get into a configured target by that.
        let is_reserved = |name: &str| {
            name == OTHER
                || self
                    .targets
                    .get(name)
                    .is_some_and(|it| it.origin == Origin::Fixed)
        };
        let mut name = found.target.clone();
        while self.made.contains_key(&found.rule) && is_reserved(&name) {
            name = format!("{OTHER}/{name}").into();
        }
        if let Some((name, _)) = self
            .targets
            .get_key_value(&name)
            .filter(|it| it.1.origin != Origin::Gone)
        {
            return name.clone();
        }
        if self.has_room_for(found.rule) || self.make_room(found.rule, now) {
            *self.made.entry(found.rule).or_default() += 1;
            self.target(&name, now).origin = Origin::Template(found.rule);
            return name;
        }
        let name = OTHER.into();
        let other = self.target(&name, now);
        if other.origin == Origin::Gone {
            other.origin = Origin::Overflow;
        }
        name
    }

    /// Half of the limit is reserved in equal parts, so that names made up under one rule cannot shut another out.
    fn has_room_for(&self, rule: usize) -> bool {
        let reserve = self.max_targets / (2 * self.made.len().max(1));
        let taken = |(&other, &made): (&usize, &usize)| {
            if other == rule {
                made
            } else {
                made.max(reserve)
            }
        };
        self.made.iter().map(taken).sum::<usize>() < self.max_targets
    }

    /// Drops the target that has been empty longest, once its last counts have had time to be scraped.
    fn make_room(&mut self, rule: usize, now: Moment) -> bool {
        let keep = self.keep_exited.max(LINGER);
        let spare = |it: &Target| {
            matches!(it.origin, Origin::Template(_)) && it.life.is_empty_for(keep, now)
        };
        let oldest = self
            .targets
            .iter()
            .filter(|(_, it)| spare(it))
            .min_by_key(|(_, it)| it.life.active);
        let Some(oldest) = oldest.map(|(name, _)| name.clone()) else {
            return false;
        };
        self.remove_targets(|name, _| *name == oldest);
        self.has_room_for(rule)
    }

    fn target(&mut self, name: &Arc<str>, now: Moment) -> &mut Target {
        self.targets.entry(name.clone()).or_insert_with(|| Target {
            origin: Origin::Gone,
            life: Life::new(now),
        })
    }

    fn remove_targets(&mut self, is_over: impl Fn(&Arc<str>, &Target) -> bool) {
        let removed: BTreeMap<_, _> = self
            .targets
            .extract_if(.., |name, target| is_over(name, target))
            .collect();
        for target in removed.values() {
            if let Origin::Template(rule) = target.origin {
                self.made.entry(rule).and_modify(|made| *made -= 1);
            }
        }
        if !removed.is_empty() {
            self.remove_groups(|group| removed.contains_key(&group.target));
        }
    }

    fn remove_groups(&mut self, is_over: impl Fn(&Group) -> bool) {
        for (_, group) in self.groups.extract_if(|_, group| is_over(group)) {
            self.unnamed_containers -=
                usize::from(group.container.as_ref().is_some_and(|it| it.pod.is_empty()));
            self.ids.remove(&(group.target, group.container));
        }
    }
}
