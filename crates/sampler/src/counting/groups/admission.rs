//! Which targets exist within `max_targets`. The rest count in `other`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Group, Groups, OTHER, Published, Source, Target, Usage};
use crate::Template;
use crate::counting::shares::share_out;
use crate::counting::{Limits, Moment};
use crate::process::Match;

/// Templated targets that can go with no count lost, and the rule of each. The one that was idle longest is last.
pub struct EmptyTargets(Vec<(Arc<str>, usize)>);

impl Groups {
    /// Takes each rule's name, and the new index of each old rule. Call [`Groups::drop_removed`] afterwards.
    pub fn configure(
        &mut self,
        names: &[Template],
        renumbered: &[Option<usize>],
        limits: Limits,
        now: Moment,
    ) {
        self.limits = limits;
        for target in self.targets.values_mut() {
            target.source = match target.source {
                Source::Template(rule) => {
                    renumbered[rule].map_or(Source::Removed, Source::Template)
                }
                _ => Source::Removed,
            };
        }
        self.made.clear();
        for (rule, name) in names.iter().enumerate() {
            if name.is_fixed() {
                self.target(&name.to_string().into(), now).source = Source::Fixed;
            } else {
                self.made.insert(rule, 0);
            }
        }
        if !self.made.is_empty() && self.targets.contains_key(OTHER) {
            self.open_other(now);
        }
        // The limit may have come down. The oldest targets of each rule stay.
        let mut claims: BTreeMap<usize, Vec<&mut Target>> = BTreeMap::new();
        for target in self.targets.values_mut() {
            if let Source::Template(rule) = target.source {
                claims.entry(rule).or_default().push(target);
            }
        }
        for (rule, mut targets, quota) in share_out(claims, Vec::len, limits.max_targets) {
            targets.sort_by_key(|target| (target.usage.processes == 0, target.usage.since));
            for target in &mut targets[quota..] {
                target.source = Source::Removed;
            }
            self.made.insert(rule, quota);
        }
    }

    /// The name under which a match counts.
    pub(super) fn admit(&mut self, found: &Match, now: Moment) -> Arc<str> {
        let name = self.safe_name(found);
        if let Some(name) = self.existing(&name) {
            return name;
        }
        if !self.has_room_for(found.rule) {
            // A process that may be brief displaces only what has long been empty, or series would come and go.
            let keep = self.keep_empty();
            let mut stale = self.empty_targets_where(|usage| usage.is_empty_for(keep, now));
            if !self.displace_for(found, &mut stale, now) {
                return self.open_other(now);
            }
        }
        *self.made.entry(found.rule).or_default() += 1;
        self.target(&name, now).source = Source::Template(found.rule);
        name
    }

    pub fn empty_targets(&self) -> EmptyTargets {
        self.empty_targets_where(|usage| usage.processes == 0)
    }

    /// Returns whether the match can now have a target of its own.
    pub fn displace_for(&mut self, found: &Match, empty: &mut EmptyTargets, now: Moment) -> bool {
        if self.existing(&self.safe_name(found)).is_some() {
            return true;
        }
        while !self.has_room_for(found.rule) {
            let frees_room = |(name, rule): &(Arc<str>, usize)| {
                (*rule == found.rule || self.made[rule] > self.reserve())
                    && self
                        .targets
                        .get(name)
                        .is_some_and(|target| self.can_go(&target.usage))
            };
            match empty.0.iter().rposition(frees_room) {
                Some(index) => self.displace(empty.0.remove(index).0, now),
                None => return false,
            }
        }
        true
    }

    fn empty_targets_where(&self, is_empty: impl Fn(&Usage) -> bool) -> EmptyTargets {
        let mut empty = Vec::new();
        for (name, target) in &self.targets {
            if let Source::Template(rule) = target.source
                && is_empty(&target.usage)
                && self.can_go(&target.usage)
            {
                empty.push((target.usage.active, (name.clone(), rule)));
            }
        }
        empty.sort_unstable();
        EmptyTargets(empty.into_iter().rev().map(|(_, target)| target).collect())
    }

    /// One that was never published can count as `other`. Any other must first have published all its counts.
    fn can_go(&self, usage: &Usage) -> bool {
        usage.processes == 0
            && match usage.published {
                Published::Nothing => true,
                Published::Part => false,
                Published::All => !self.retired_targets.is_full(),
            }
    }

    fn displace(&mut self, name: Arc<str>, now: Moment) {
        let Some(target) = self.targets.remove(&name) else {
            return;
        };
        let other = self.open_other(now);
        if target.usage.published == Published::Nothing {
            self.target(&other, now)
                .usage
                .touch(now)
                .sums
                .add(&target.usage.sums);
        }
        let of_target = self
            .ids
            .range((name.clone(), None)..)
            .take_while(|((it, _), _)| *it == name);
        for id in of_target.map(|(_, &id)| id).collect::<Vec<_>>() {
            if let Some(mut group) = self.groups.remove(&id) {
                let successor = Group {
                    target: other.clone(),
                    container: None,
                    estimator: std::mem::take(&mut group.estimator),
                    usage: Usage::new(now),
                    is_displaced: true,
                };
                self.groups.insert(id, successor);
                self.retire_group(group, now);
            }
        }
        self.retire_target(name, target, now);
    }

    /// A process chooses its own name, and must not get into a configured target by that.
    fn safe_name(&self, found: &Match) -> Arc<str> {
        let is_reserved = |name: &str| {
            name == OTHER
                || self
                    .targets
                    .get(name)
                    .is_some_and(|it| it.source == Source::Fixed)
        };
        let mut name = found.target.clone();
        while self.made.contains_key(&found.rule) && is_reserved(&name) {
            name = format!("{OTHER}/{name}").into();
        }
        name
    }

    fn existing(&self, name: &str) -> Option<Arc<str>> {
        let (name, target) = self.targets.get_key_value(name)?;
        (target.source != Source::Removed).then(|| name.clone())
    }

    fn open_other(&mut self, now: Moment) -> Arc<str> {
        let name = OTHER.into();
        let other = self.target(&name, now);
        if other.source == Source::Removed {
            other.source = Source::Overflow;
        }
        name
    }

    /// Half of the limit is reserved in equal parts, so that names made up under one rule cannot shut another out.
    fn reserve(&self) -> usize {
        self.limits.max_targets / (2 * self.made.len().max(1))
    }

    fn has_room_for(&self, rule: usize) -> bool {
        let taken = |(&other, &made): (&usize, &usize)| {
            if other == rule {
                made
            } else {
                made.max(self.reserve())
            }
        };
        self.made.iter().map(taken).sum::<usize>() < self.limits.max_targets
    }
}
